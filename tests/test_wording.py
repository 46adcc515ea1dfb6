"""Words that are the point: those that tell a reader how far to trust a certificate.

The tests of audits check the certificate's fields. These check what is said of each.
"""

import pytest

from regime.report.certificate import assurance
from regime.runtime.certificate import Certificate, Check
from regime.runtime.goal import Goal


@pytest.mark.parametrize(
    ("graded_by", "labels", "audited", "headline"),
    [
        ("table", 0, False, "Certified by the table's grades (not audited)"),
        ("table", 10, False, "Certified by the table's grades (audit undecided after 10 labels)"),
        ("table", 410, True, "Certified by the table's grades (audited with 410 labels)"),
        ("labels", 200, False, "Certified by people's labels"),
    ],
)
def test_the_headline_says_whose_grades_certify_and_whether_people_checked_them(
    graded_by, labels, audited, headline
):
    (constraint,) = Goal.of("max_drop", 0.05, "large").constraints
    certificate = Certificate(
        status="holds",
        delta=0.05,
        checks=[Check(**dict(constraint), status="holds", found=None)],
        rows=500,
        graded_by=graded_by,
        labels=labels,
        audited=audited,
    )
    assert assurance(certificate).label == headline
