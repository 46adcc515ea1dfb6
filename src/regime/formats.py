"""The newest format of each kind of stored file. A change to one kind renumbers no other.

Every older number must still open: tests/stored/ holds files of each released one.
"""

# What users keep.
CONTROLLER = 4
VERDICT = 1
EVALUATION = 1
PARAMS = 1
OUTCOMES = 1
REPLY_CACHE = 1
AUDIT_SAMPLE = 4
LABELS = 2
AUDIT = 1
JUDGES = 1  # judges.json
JUDGE_RECORD = 1
SWEEP = 1
GATEWAY = 1
GATEWAY_LOG = 1
GATEWAY_GRADES = 2
GATEWAY_HOLDERS = 1  # in its name
GATEWAY_CONVERSATIONS = 1  # in its name
LABELLING_ROUND = 1
MONITOR = 1
PILOT = 2  # pilot.json, and all that a pilot keeps in the log's folder
PILOT_TASKS = 1  # in its name

# What stages hand on.
RAW = 3
FETCHED = 1
FINGERPRINT = 1
GENERATIONS = 1
JUDGEMENTS = 4
FEATURES = 1
LABEL_TABLE = 4
QUALITY = 1
CROSSFIT = 4
MEASUREMENTS = 1
LOSSES = 1
DECISIONS = 2
CURVES = 2
SUMMARY = 1
SYNTHETICS = 1
