const [find, doubtful, outlines] = ["find", "doubtful", "outlines"].map((id) => document.getElementById(id));

function filter() {
  const text = find.value.trim().toLowerCase();
  for (const item of document.querySelectorAll("[data-names]")) {
    item.hidden = !item.dataset.names.toLowerCase().includes(text) || (doubtful.checked && !("doubt" in item.dataset));
  }
}

function openLinkedCase() {
  const linked = document.querySelector("details:target");
  if (linked) linked.open = true;
}

find.oninput = doubtful.onchange = filter;
outlines.onchange = () => document.body.classList.toggle("plain", !outlines.checked);
addEventListener("hashchange", openLinkedCase);
openLinkedCase();

let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  for (const item of folded) item.open = true;
});
addEventListener("afterprint", () => {
  for (const item of folded) item.open = false;
});
