PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

MAKEFLAGS += --jobs=2  # the install beside apt, and the linters beside the tests

.PHONY: setup demo repro docs test test-all lint pytest browser debian-chromium promtool

setup: .venv/compiled

demo: setup
	@.venv/bin/python examples/pilot_demo.py

repro: setup
	.venv/bin/dvc repro

docs: .venv/installed
	.venv/bin/python tools/write_reference.py
	.venv/bin/mkdocs build

TESTS = not slow
test: lint pytest

test-all: TESTS =
test-all: test

lint: .venv/installed
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/lint-imports --no-cache --no-logo
	.venv/bin/mypy

# Python compiles what the tests import, once, which is far less than all that is installed.
# Libraries bring plugins that no test uses, and pytest would rewrite every module of each.
pytest: .venv/installed browser promtool
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
	.venv/bin/pytest --disable-plugin-autoload -p xdist -p hypothesispytest \
	-m "$(TESTS)" --numprocesses auto --maxprocesses 4 --dist worksteal

# uv installs the same versions several times faster. It reads none of pip's settings, so it is told
# pip's index. Where it fails, as it may behind a proxy that only pip knows, pip does the work.
REQUIREMENTS = --quiet --constraint constraints.txt --editable '.[dev]'
PIP_INDEX = $${PIP_INDEX_URL:-$$(.venv/bin/python -m pip config get global.index-url 2>/dev/null || true)}
.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Regime needs Python 3.11 or newer")'
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --constraint constraints.txt 'uv>=0.8' \
	&& index="$(PIP_INDEX)" \
	&& .venv/bin/uv pip install --python .venv/bin/python $${index:+--default-index "$$index"} $(REQUIREMENTS) \
	|| .venv/bin/python -m pip install --no-compile $(REQUIREMENTS)
	touch $@

# An installer would compile the libraries' own tests too. A file that fails is one that nothing imports.
.venv/compiled: .venv/installed
	-@.venv/bin/python -m compileall -qq -j 0 -x 'site-packages/.*/tests/' .venv/lib src
	touch $@

# The pages are tested in Chromium: one on PATH, Debian's where we are root, or else Playwright's own.
browser: .venv/installed debian-chromium
	@command -v chromium >/dev/null || .venv/bin/playwright install chromium

debian-chromium:
	-@command -v chromium >/dev/null || [ "$$(id -u)" != 0 ] \
	|| { apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium >/dev/null; }

# The alert rules are tested with promtool. It is unpacked from Debian's package, which would start
# a server if it were installed. It comes after Chromium, since only one apt can run at a time.
promtool: .venv/installed debian-chromium
	-@command -v promtool >/dev/null || ! command -v apt-get >/dev/null || { \
	[ "$$(id -u)" != 0 ] || apt-get update -qq; \
	scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && chmod 777 "$$scratch" && cd "$$scratch" \
	&& { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; } \
	&& dpkg-deb --extract *.deb . && install usr/bin/promtool "$(CURDIR)/.venv/bin/"; }
