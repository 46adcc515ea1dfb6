"""A study of four questions, with the replies and the settings that let a replaying server run it."""

import json

ROWS = 4
ROLES = {"direct": "small", "defer": "large", "judge": "other"}
STUDY = {"kind": "questions", "models": ROLES, "risk": "judge", "actions": ["direct", "defer"]}


def says(choice, prompt):
    choice["message"]["content"] = (
        "Claim: so.\nVerdict: grounded" if "Verdict:" in prompt else "Yes"
    )


def write_questions(path, *more):
    texts = [*(f"Is {number} small?" for number in range(ROWS)), *more]
    rows = ({"question": text, "answer": "yes", "choices": ["yes", "no"]} for text in texts)
    path.write_text("\n".join(map(json.dumps, rows)))


def served_by(server):
    return {"endpoints": dict.fromkeys(ROLES.values(), server.url), "concurrency": 1, "retries": 0}
