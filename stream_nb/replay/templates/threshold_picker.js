// Adds a slider over the precision-recall curve. Without it, the table has ten of the same points.
document.querySelectorAll(".picker").forEach((picker, modelIndex) => {
  const points = JSON.parse(picker.dataset.thresholds);
  const [slider, output] = picker.children;
  const marker = document.createElement("span");
  marker.className = `marker cursor model${modelIndex}`;
  document.querySelector("#precision-recall .plot").append(marker);
  const formatPercent = (share) => `${(100 * share).toFixed(1)}%`;

  function showPoint() {
    const point = points[slider.value];
    output.value =
      `threshold = ${point.threshold} finds ${point.found.toLocaleString("en")} ` +
      `(recall ${formatPercent(point.recall)}), with ${point.false_alarms.toLocaleString("en")} ` +
      `false alarms (precision ${formatPercent(point.precision)}).`;
    slider.ariaValueText = output.value;
    marker.style.left = formatPercent(point.recall);
    marker.style.bottom = formatPercent(point.precision);
  }

  slider.addEventListener("input", showPoint);
  picker.hidden = false;
  showPoint();
});
