// Users' text only ever goes through textContent, so it stays text.
const $ = (id) => document.getElementById(id);
const LONG = 120; // characters; more than this is set as body text
const LONG_PROMPT = 1000; // characters of a system prompt, as JSON
const EXCERPT = 140; // characters of a question or an answer in the list
const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]/;
const keys = new Map([["s", "skip"]]);
const firstShown = new Map(); // each long system prompt, and the item that showed it whole
let state = { items: [] };
let at = 0;
let listing = false; // the list of labels is shown in place of the item
let labelled = ""; // the label that the page has shown for this item
let noted = ""; // the note in the field, as it was last saved
let typing; // saves that note after a pause
let turning = false; // to another item, which no key may label before it shows
let queue = Promise.resolve(); // one save at a time, in order

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// By most of its words. The browser goes by the first letter, which may be a Latin name's.
function direction(text) {
  const words = text.match(/\p{L}[\p{L}\p{M}]*/gu) ?? [];
  const lead = 2 * words.filter((word) => RIGHT_TO_LEFT.test(word)).length - words.length;
  return lead > 0 ? "rtl" : lead < 0 ? "ltr" : "auto";
}

// A line at a time, since each has its own direction. Backticks stay, and mark code.
function lines(text) {
  return text.split(/(?<=\n)/).map((line) => {
    const pieces = line.split(/(`[^`]+`)/).map((textContent, at) => (at % 2 ? element("code", { textContent }) : textContent));
    return element("span", { className: "line", dir: direction(line) }, ...pieces.filter(Boolean));
  });
}

// A long system prompt is shown whole once. On every item, it would push the question off the screen.
function foldedIfRepeated(prompt, drawn) {
  if (prompt.length <= LONG_PROMPT) return drawn;
  if (!firstShown.has(prompt)) firstShown.set(prompt, at);
  if (firstShown.get(prompt) === at) return drawn;
  const textContent = `The same as on item ${firstShown.get(prompt) + 1}. Show it`;
  const button = element("button", { className: "unfold", textContent });
  button.addEventListener("click", () => button.replaceWith(...drawn));
  return [button];
}

function draw({ kind, text, parts, media, address }, depth) {
  const outside = { target: "_blank", rel: "noreferrer" };
  if (kind === "section") {
    const title = element(depth ? "h3" : "h2", { textContent: text });
    const within = parts.map((part) => draw(part, depth + 1));
    const isPrompt = !depth && /^(System|Developer)$/.test(text);
    const body = isPrompt ? foldedIfRepeated(JSON.stringify(parts), within) : within;
    return element("div", { className: depth ? "inner" : "turn" }, title, ...body);
  }
  if (kind === "code") return element("pre", { dir: "ltr", textContent: text });
  if (kind === "link") return element("p", {}, element("a", { ...outside, href: text, textContent: text }));
  if (kind !== "file") return element("p", { className: kind, dir: direction(text) }, ...lines(text));
  if (media === "image") return element("img", { src: address, alt: `Attached ${text}` });
  if (media === "audio" || media === "video") return element(media, { src: address, controls: true });
  return element("p", {}, element("a", { ...outside, href: address, textContent: `Attached ${text}` }));
}

function write(id, parts, depth) {
  $(id).replaceChildren(...parts.map((part) => draw(part, depth)));
  $(id).classList.toggle("long", $(id).textContent.length > LONG);
}

// A conversation is known by its end, and an answer by its start.
function listRow(item, place) {
  const question = item.question.length > EXCERPT ? `…${item.question.slice(-EXCERPT)}` : item.question;
  const answer = item.answer.length > EXCERPT ? `${item.answer.slice(0, EXCERPT)}…` : item.answer;
  const cell = (className, textContent) => element("span", { className, textContent, dir: "auto" });
  const cells = [cell("number", place + 1), cell("asked", question), cell("answered", answer)];
  const row = element("button", {}, ...cells, cell("label", item.label), cell("note", item.note));
  row.addEventListener("click", () => turn(() => place));
  return row;
}

function writeList() {
  const sought = $("search").value.trim().toLowerCase();
  const matches = (item) => [item.question, item.answer, item.note].some((text) => text.toLowerCase().includes(sought));
  const listed = [...state.items.entries()].filter(([, item]) => item.label && (item.label === sought || matches(item)));
  $("rows").replaceChildren(...listed.map(([place, item]) => listRow(item, place)));
  $("no-rows").hidden = listed.length > 0;
}

function show() {
  const { items } = state;
  const item = listing ? undefined : items[at];
  const finished = items.filter((item) => item.label).length;
  const skipped = items.filter((item) => item.label === "skip").length;
  Object.assign($("bar"), { max: items.length, value: finished });
  $("count").textContent = `${finished} of ${items.length}` + (skipped ? `, ${skipped} skipped` : "");
  for (const id of ["item", "asking", "next", "skip", "noting"]) $(id).hidden = !item;
  $("overview").hidden = Boolean(item);
  $("done").hidden = Boolean(item) || finished < items.length;
  $("list").hidden = !item;
  $("others").hidden = false;
  $("back").disabled = at === 0 && !listing;
  if (!item) writeList();
  if (item) {
    $("place").textContent = `Item ${at + 1}`;
    $("next").disabled = !item.label;
    // A new element: the old one would show the last item's image until this one had loaded.
    const image = element("img", { id: "image", alt: $("image").alt, hidden: !item.image });
    if (item.image) image.src = item.image;
    $("image").replaceWith(image);
    $("lone").hidden = item.asked[0]?.kind === "section";
    write("question", item.asked, 0);
    write("answer", item.answered, 1);
    write("beside", item.beside, 0);
    $("judge").hidden = !item.judge;
    $("judge").replaceChildren(...lines(item.judge ?? ""));
    $("note").value = noted = item.note;
    labelled = item.label;
    for (const button of document.querySelectorAll("[data-label]")) {
      button.setAttribute("aria-pressed", button.dataset.label === item.label);
    }
  }
  // Off the button that was clicked, or Space would press it again.
  $(item ? "item" : "overview").focus({ preventScroll: true });
  scrollTo(0, 0);
  hintAtMore();
}

// An answer that the buttons cut off at the end of a line would look whole.
function hintAtMore() {
  const last = $("beside").lastChild ?? $("judged");
  $("more").hidden = last.getBoundingClientRect().bottom <= $("controls").getBoundingClientRect().top;
}

// A page at a time, less what the buttons hide. The browser's own step would skip those lines.
function turnPage(step) {
  const readable = $("controls").getBoundingClientRect().top - 2 * $("place").offsetHeight - $("more").offsetHeight;
  scrollBy(0, step * Math.max(readable, 40));
}

async function ask(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error("the server has stopped. Start the same command again, then try again");
  });
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.problem);
  return reply;
}

function complain(text) {
  Object.assign($("problem"), { textContent: text, hidden: !text });
}

async function save(item, fields) {
  const was = item === state.items[at] ? { label: labelled, note: noted } : { label: item.label, note: item.note };
  const body = JSON.stringify({ session: state.session, key: item.key, was, ...fields });
  const headers = { "Content-Type": "application/json" };
  // keepalive lets a save outlive the tab, but only a small one.
  const { before, given } = await ask("/label", { method: "POST", headers, body, keepalive: body.length < 10000 });
  for (const each of state.items) Object.assign(each, given[each.key]); // other tabs' work too
  item.seen = true;
  if ("note" in fields) {
    // The field takes in another tab's note, unless more has been typed meanwhile.
    if ($("note").value === fields.note) $("note").value = noted = item.note;
    else noted = fields.note;
  }
  complain("");
  if (fields.label) {
    const changed = before.label !== was.label && before.label !== fields.label;
    const now = item.label === before.label ? "which stands" : `and it is now ${item.label}`;
    const textContent = `Another tab had labelled item ${at + 1} ${before.label}, ${now}.`;
    Object.assign($("notice"), { textContent, hidden: !changed });
  }
}

function enqueue(step) {
  queue = queue.then(step).catch((error) => complain(`Not saved: ${error.message}. Earlier labels are safe.`));
  return queue;
}

function noteIsUnsaved() {
  return at < state.items.length && !$("item").hidden && $("note").value !== noted;
}

async function saveNote() {
  if (noteIsUnsaved()) await save(state.items[at], { note: $("note").value });
}

// Take a step, and show the item whose place it returns. If anything is not saved, stay.
async function turn(step, toList = false) {
  if (turning) return;
  turning = true;
  await enqueue(async () => {
    let to = await step();
    if (to >= state.items.length) to = firstUnlabelled();
    const item = state.items[to];
    // Whoever has seen the judge's label can no longer give a blind one, so that is recorded first.
    if (item?.judge && !item.seen) await save(item, {});
    while (noteIsUnsaved()) await saveNote();
    at = to;
    listing = toList;
    show();
  });
  turning = false;
}

function openList() {
  if ($("item").hidden) $("search").focus();
  else turn(() => at, true);
}

function firstUnlabelled() {
  const found = state.items.findIndex((item) => !item.label);
  return found < 0 ? state.items.length : found;
}

function give(label) {
  if ($("item").hidden) return;
  turn(async () => {
    const revising = Boolean(labelled);
    await save(state.items[at], { label, note: $("note").value });
    // Past those that have a label, unless the annotator is going over their own.
    const next = state.items.findIndex((item, place) => place > at && (revising || !item.label));
    return next < 0 ? state.items.length : next;
  });
}

function move(step) {
  if (listing) turn(() => at);
  else if (step < 0 ? at > 0 : state.items[at]?.label) turn(() => at + step);
}

// Where the layout gives no Latin letter or digit, as Russian or French may, go by the key's place.
function keyOf(event) {
  const key = event.key.toLowerCase();
  if (key.length > 1 || /[a-z0-9]/.test(key)) return key;
  return event.code.match(/^(?:Key|Digit)(.)$/)?.[1].toLowerCase() ?? key;
}

document.addEventListener("keydown", (event) => {
  const key = keyOf(event);
  if (event.target === $("note") || event.target === $("search")) {
    if (!event.isComposing && (key === "enter" || key === "escape")) event.target.blur();
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const spaced = key === " " && !event.target.closest("button, audio, video");
  if (key === "pagedown" || key === "pageup" || spaced) turnPage(key === "pageup" || event.shiftKey ? -1 : 1);
  else if (event.repeat || event.target.closest("audio, video")) return;
  else if (keys.has(key)) give(keys.get(key));
  else if (["arrowleft", "backspace", "b"].includes(key)) move(-1);
  else if (key === "arrowright") move(1);
  else if (key === "n") $("note").focus();
  else if (key === "/") openList();
  else return;
  event.preventDefault();
});
document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-label]");
  if (!button) return;
  button.blur();
  // The second click of a double click would land on the next item.
  if (event.detail < 2) give(button.dataset.label);
});
$("back").addEventListener("click", () => move(-1));
$("next").addEventListener("click", () => move(1));
$("list").addEventListener("click", openList);
$("search").addEventListener("input", writeList);
$("note").addEventListener("blur", () => enqueue(saveNote));
$("note").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => enqueue(saveNote), 1000);
});
for (const change of ["scroll", "resize"]) addEventListener(change, hintAtMore);
new ResizeObserver(hintAtMore).observe(document.body);
addEventListener("beforeunload", (event) => {
  if (!noteIsUnsaved()) return;
  enqueue(saveNote);
  event.preventDefault();
});

function start(loaded) {
  state = loaded;
  $("who").textContent = `${state.mode === "review" ? "Reviewing" : "Labelling"} as ${state.annotator}`;
  $("asks").textContent = state.asks;
  $("command").textContent = state.next_command;
  $("then").hidden = !state.next_command;
  $("reopen-command").textContent = state.reopen_command;
  $("reopen").hidden = !state.reopen_command;
  $("left-out").hidden = !state.left_out;
  $("left-out").textContent = `Left out, because you saw the judge's label in review: ${state.left_out}. To change those, add --review --reopen.`;
  $("rubric").hidden = !state.rubric;
  $("rubric").replaceChildren(...lines(state.rubric.trim()));
  for (const { key, label } of state.grades) {
    keys.set(key, label);
    const button = element("button");
    button.dataset.label = label;
    button.append(element("kbd", { textContent: key }), ` ${label}`);
    $("choices").append(button);
  }
  turn(firstUnlabelled);
}

ask("/items").then(start, (error) => complain(`Cannot start: ${error.message}. Then reload this page.`));
