// Text that is shown to be pasted elsewhere.

import { button } from "./fields.js";

/** Copies the `pre` of its dialog. */
export function copyButton() {
  async function copy({ currentTarget: pressed }) {
    const shown = pressed.closest("dialog").querySelector("pre");
    getSelection().selectAllChildren(shown);
    pressed.textContent = await navigator.clipboard.writeText(shown.textContent).then(
      () => "Copied",
      () => "Selected: copy it by hand",
    );
  }

  return button("Copy", copy, { tone: "primary" });
}
