"use strict";
// Every figure is already on the page. This only chooses which stop's figures are shown.
const slider = document.getElementById("slider");
if (slider) {
  const show = () => {
    for (const part of document.querySelectorAll("[data-stop]")) {
      const current = part.dataset.stop === slider.value;
      part.classList.toggle("current", current);
      if (current && part.dataset.title) slider.setAttribute("aria-valuetext", part.dataset.title);
    }
  };
  slider.addEventListener("input", show);
  document.getElementById("reset").addEventListener("click", () => {
    slider.value = slider.defaultValue;
    show();
  });
  document.getElementById("control").hidden = false;
  show();
}
// Older Firefox has no style that prints a closed section.
addEventListener("beforeprint", () => {
  for (const part of document.querySelectorAll("details")) part.open = true;
});
