"use strict";

const PNG_SCALE = 3;

function asPng(image) {
  const canvas = document.createElement("canvas");
  canvas.width = image.naturalWidth * PNG_SCALE;
  canvas.height = image.naturalHeight * PNG_SCALE;
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.toDataURL("image/png");
}

document.addEventListener("click", (event) => {
  const format = event.target.dataset.format;
  if (!format) return;
  const image = event.target.closest("figure").querySelector("img");
  const link = document.createElement("a");
  link.download = `${image.alt.replace(/\W+/g, "-")}.${format}`;
  link.href = format === "png" ? asPng(image) : image.src;
  link.click();
});
