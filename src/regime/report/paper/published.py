"""What the paper reports, and how it was set up. None of these figures is our result."""

from dataclasses import dataclass

from regime.runtime.pricing import Weights

WEIGHTS = Weights(correct=1.0, risk=1.0, cost=0.05)


@dataclass(frozen=True)
class Benchmark:
    study: str  # the built-in study that runs it
    rows: int
    # The paper dropped the rows that its small model left empty, and another run may keep them.
    dropped_rows: int = 0


BENCHMARKS = {
    "SMS-Spam": Benchmark("sms_spam", 1114),
    "HallusionBench": Benchmark("hallusionbench", 920, dropped_rows=31),
    "A-OKVQA": Benchmark("aokvqa", 1145),
    "FOLIO": Benchmark("folio", 203),
    "TextVQA": Benchmark("textvqa", 5000),
}

FAMILIES = {
    *("direct", "best_fixed", "ocr", "gate", "selective", "hgbc_3", "hgbc_4", "cart_3", "cart_4"),
    *("kmeans_4", "kmeans_5", "kmeans_6", "kmeans_8", "logistic_0.3", "logistic_1"),
    *("logistic_prior_0.3", "logistic_prior_1", "logistic_prior_3"),
    *("mozannar_0.3", "mozannar_1", "narasimhan_3", "narasimhan_4"),
}


@dataclass(frozen=True)
class PublishedRow:
    benchmark: str
    cells: tuple[str, ...]  # under the headings of our table, from the second on
    key: str = ""  # which of the benchmark's rows it is, where the table has several


def _rows(text: str, benchmark: str | None = None) -> list[PublishedRow]:
    """Read a table. A line starts with its benchmark, or with its key if `benchmark` is given."""
    rows = []
    for line in text.strip().splitlines():
        first, *cells = (cell.strip() for cell in line.split("|"))
        if benchmark:
            rows.append(PublishedRow(benchmark, tuple(cells), key=first))
        else:
            rows.append(PublishedRow(first, tuple(cells)))
    return rows


TABLES = {
    "table-1": _rows("""
        SMS-Spam       | 0.0590 ± 0.0000 | 0.0590 ± 0.0000 | 0.0591 ± 0.0000 | Π0
        HallusionBench | 1.0000 ± 0.0000 | 0.9093 ± 0.0025 | 0.8970 ± 0.0039 | Π2
        A-OKVQA        | 0.4138 ± 0.0000 | 0.3902 ± 0.0085 | 0.3805 ± 0.0032 | Π2
        FOLIO          | 0.7520 ± 0.0000 | 0.7195 ± 0.0073 | 0.7546 ± 0.0086 | Π1
    """),
    "table-2": _rows("""
        SMS-Spam       | 1,114 | 0.991 | ≤ 0   | –     | –     | 0.000 | –     | Π0
        HallusionBench | 920   | 0.722 | 0.469 | 202.4 | 23    | 0.10  | 0.15  | Π2
        A-OKVQA        | 1,145 | 0.874 | 0.246 | 69.3  | 45    | 0.039 | 0.094 | Π2
        FOLIO          | 203   | 0.687 | 0.053 | 0.57  | 1,898 | 0.065 | 0.024 | Π1
    """),
    "table-3": _rows(
        """
        Π0 | always_ocr          | 0.8463 ± 0.0000 | +0.0251
        Π1 | CART-d4             | 0.8445 ± 0.0006 | +0.0233
        Π2 | logistic C = 0.3    | 0.8595 ± 0.0021 | +0.0383
        Π3 | OCR gate + fallback | 0.8212 ± 0.0021 | 0
        """,
        "TextVQA",
    ),
    "table-4": _rows(
        """
        Π0                      | always_direct     | 0.4138 | 0.0000 | +0.0584
        Π1                      | KMeans-K = 4      | 0.3902 | 0.0085 | +0.0348 (4.0 sd)
        Π2                      | Selective C = 0.3 | 0.3805 | 0.0032 | +0.0251 (6.8 sd)
        Π2 + overlap flag       | HGBC-md3          | 0.3749 | 0.0052 | +0.0195 (3.5 sd)
        Π2 + overlap statistics | HGBC-md3          | 0.3737 | 0.0045 | +0.0183 (3.7 sd)
        Π2 + rationale TF-IDF   | HGBC-md3          | 0.3847 | 0.0043 | +0.0293 (6.2 sd)
        Π3 oracle               | rationale gate    | 0.3554 | 0.0019 | 0
        """,
        "A-OKVQA",
    ),
    "table-5": _rows("""
        HallusionBench | 0.9203 ± 0.005 | 0.8990 ± 0.007 | 0.8970 ± 0.004 (Π2) | trails (3.6); ties (0.3)
        A-OKVQA        | 0.3877 ± 0.004 | 0.3756 ± 0.002 | 0.3805 ± 0.003 (Π2) | Narasimhan leads (1.4)
        FOLIO          | 0.7478 ± 0.008 | 0.7705 ± 0.021 | 0.7195 ± 0.007 (Π1) | trails (2.7); trails (2.3)
    """),
    "table-6": _rows("""
        HallusionBench | 1.0000 | 0.9093 ± 0.003 | 0.9104 ± 0.004 | both beat Π0; tied within noise
        A-OKVQA        | 0.4138 | 0.3902 ± 0.009 | 0.3742 ± 0.005 | both beat Π0; CART better
        FOLIO          | 0.7520 | 0.7195 ± 0.007 | 0.7981 ± 0.042 | KMeans wins; CART overfits
    """),
    "table-7": _rows("""
        HallusionBench | Π2 | Π2: 5, Π1: 2 | 0.0047 | Π1/Π2 boundary
        A-OKVQA        | Π2 | Π2: 7        | 0.0049 | stable Π2
        FOLIO          | Π1 | Π1: 7        | 0.0074 | stable Π1
    """),
    # Appendix F.3 and Section 3 give these two in their text.
    "table-auto-pick": _rows("""
        HallusionBench | Π1: 5, Π2: 20        | −0.183 | | | −0.188
        A-OKVQA        | Π1: 10, Π2: 15       | −0.028 | | | −0.033
        FOLIO          | Π0: 2, Π1: 19, Π2: 4 | −0.003 | | | −0.033
    """),
    "table-coverages": _rows("""
        SMS-Spam       | Π0 | Π0 | Π0
        HallusionBench | Π2 | Π2 | Π2
        A-OKVQA        | Π2 | Π2 | Π2
        FOLIO          | Π1 | Π1 | Π1
    """),
}

# What the paper's text reads from each of its figures.
FINDINGS = {
    "figure-2": "FOLIO lies far below the threshold, and HallusionBench and A-OKVQA above it. SMS-Spam has no margin.",
    "figure-3": "Π0 wins on SMS-Spam, Π2 on HallusionBench and A-OKVQA, and Π1 on FOLIO.",
    "figure-4": "On HallusionBench the cells' gains add up to 0.047, and the measured gain is 0.048.",
    "figure-5": "The curves reach 95% at 0.43 to 0.69 of n_min.",
    "figure-6": "With bk ≤ 0.5, Π1 wins 10 of 12 cells. With more, Π2 wins 24 of 24.",
    "figure-7": "With z ≤ 0.5, Π2 wins 10 of 10 cells. With more, Π3 wins 20 of 20.",
}
