// Ctrl+V puts a copied picture into the picture input of the tab that is open.
document.addEventListener("paste", (event) => {
  const shown = [...document.querySelectorAll(".picture-input")].find((each) => each.offsetParent);
  const input = shown?.querySelector("input[type=file]");
  if (input && event.clipboardData.files.length) {
    input.files = event.clipboardData.files;
    input.dispatchEvent(new Event("change", { bubbles: true }));
  }
});
