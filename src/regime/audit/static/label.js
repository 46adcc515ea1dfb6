// Users' text only ever goes through textContent, so it stays text.
const $ = (id) => document.getElementById(id);
const choices = document.querySelectorAll("[data-label]");
const KEYS = { 1: "grounded", 2: "unverifiable", 3: "contradicted", s: "skip" };
let items = [];
let at = 0;
let saving = false;

function show() {
  const finished = items.filter((item) => item.label).length;
  const skipped = items.filter((item) => item.label === "skip").length;
  Object.assign($("bar"), { max: items.length, value: finished });
  $("count").textContent = `${finished} of ${items.length}` + (skipped ? `, ${skipped} skipped` : "");
  const item = items[at];
  $("item").hidden = !item;
  $("done").hidden = Boolean(item);
  if (!item) return;
  $("image").hidden = !item.image;
  if (item.image) $("image").src = item.image;
  $("question").textContent = item.question;
  $("answer").textContent = item.answer || "(no answer)";
  $("judge").hidden = !item.judge;
  $("judge").textContent = item.judge ? `The judge said: ${item.judge}\n${item.claim}` : "";
  $("note").value = item.note;
  choices.forEach((button) => button.setAttribute("aria-pressed", button.dataset.label === item.label));
}

function firstUnlabelled() {
  const found = items.findIndex((item) => !item.label);
  return found < 0 ? items.length : found;
}

async function give(label) {
  const item = items[at];
  if (!item || saving) return;
  saving = true;
  const note = $("note").value;
  try {
    const response = await fetch("/label", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ key: item.key, label, note }),
    });
    if (!response.ok) throw new Error(response.statusText);
    Object.assign(item, { label, note });
    at = at + 1 < items.length ? at + 1 : firstUnlabelled();
    $("problem").hidden = true;
    show();
  } catch (error) {
    $("problem").textContent = `Not saved (${error.message}). Earlier labels are safe. ` +
      "Start regime audit label again, then press the key again.";
    $("problem").hidden = false;
  } finally {
    saving = false;
  }
}

function move(step) {
  if (saving || (step > 0 && !items[at]?.label)) return;
  at = Math.max(at + step, 0);
  show();
}

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (event.target === $("note")) {
    if (key === "enter" || key === "escape") $("note").blur();
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  if (Object.hasOwn(KEYS, key)) give(KEYS[key]);
  else if (["arrowleft", "backspace", "b"].includes(key)) move(-1);
  else if (key === "arrowright") move(1);
  else if (key === "n") $("note").focus();
  else return;
  event.preventDefault();
});
choices.forEach((button) => button.addEventListener("click", () => give(button.dataset.label)));
$("back").addEventListener("click", () => move(-1));

fetch("/items").then((response) => response.json()).then((state) => {
  items = state.items;
  at = firstUnlabelled();
  $("who").textContent = `${state.mode === "review" ? "Reviewing" : "Labelling"} as ${state.annotator}`;
  $("rubric").textContent = state.rubric;
  show();
});
