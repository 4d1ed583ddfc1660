// Pages are rendered on the server; this only swaps parts of them.
let latest = 0;

async function load(url, show) {
  const turn = ++latest;
  const response = await fetch(url);
  if (response.redirected) return location.assign(response.url);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (response.ok && turn === latest) show(page);
}

if (document.getElementById("live")) {
  const swap = (page) => document.getElementById("live").replaceWith(page.getElementById("live"));
  setInterval(() => document.hidden || load(location.href, swap), 3000);
}

const viewer = document.getElementById("viewer");
if (viewer) {
  const slice = document.getElementById("slice");
  const update = () =>
    load(`${viewer.action}?${new URLSearchParams(new FormData(viewer))}`, (page) =>
      slice.replaceChildren(...page.body.children),
    );
  viewer.addEventListener("input", update);
  slice.addEventListener("wheel", (event) => {
    event.preventDefault();
    viewer.elements.z.stepUp(-Math.sign(event.deltaY));
    update();
  });
}
