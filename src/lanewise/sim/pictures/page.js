"use strict";
for (const launch of document.querySelectorAll(".launch")) {
  const one = (selector) => launch.querySelector(selector);
  const all = (selector) => launch.querySelectorAll(selector);
  const barrierLines = launch.dataset.barrierLines.split(" ").filter(Boolean);
  const lastStep = barrierLines.length;
  const picker = one("select");
  let step = null; // the number of barriers passed; null shows the whole launch

  const offStep = (element) => step !== null && "phase" in element.dataset && Number(element.dataset.phase) !== step;

  function describe() {
    if (step === null) return `Whole launch: ${lastStep} barrier${lastStep === 1 ? "" : "s"}`;
    const until = step < lastStep ? `barrier ${step + 1} (line ${barrierLines[step]})` : "the end";
    return `Step ${step + 1} of ${lastStep + 1}: from ${step ? `barrier ${step}` : "the start"} to ${until}`;
  }

  function show(newStep) {
    step = newStep;
    const thread = picker.value;
    for (const element of all("svg [data-thread]")) {
      element.classList.toggle("chosen", element.dataset.thread === thread);
      element.classList.toggle("other", thread !== "" && element.dataset.thread !== thread);
      element.classList.toggle("off", offStep(element));
    }
    for (const element of all("svg [data-from]")) {
      element.classList.toggle("later", step !== null && Number(element.dataset.from) > step);
    }
    for (const line of all(".source span")) {
      line.classList.toggle("now", line.dataset.phases.split(" ").includes(String(step)));
    }
    for (const row of all("tbody tr")) row.hidden = row.dataset.thread !== thread || offStep(row);
    one("table").hidden = thread === "";
    one(".back").disabled = one(".whole").disabled = step === null;
    one(".next").disabled = step === lastStep;
    one("output").textContent = describe();
  }

  one(".next").onclick = () => show(step === null ? 0 : step + 1);
  one(".back").onclick = () => show(step ? step - 1 : null);
  one(".whole").onclick = () => show(null);
  picker.onchange = () => show(step);
  one("svg").onclick = (event) => {
    const thread = event.target.closest("[data-thread]")?.dataset.thread;
    const drawn = [...picker.options].some((option) => option.value === thread);
    picker.value = drawn && thread !== picker.value ? thread : "";
    show(step);
  };
  launch.tabIndex = -1;
  launch.style.outline = "none";
  launch.onkeydown = (event) => {
    if (event.target === picker) return;
    launch.focus({ preventScroll: true }); // a button that becomes disabled stops receiving keys
    one({ ArrowRight: ".next", ArrowLeft: ".back" }[event.key] ?? "none")?.click();
  };
  show(null);
}
document.querySelector(".launch")?.focus({ preventScroll: true }); // the keys work before any click
