// The form that decides a request for approval.

import { postJSON } from "./api.js";
import { renderButton, renderField, renderNotice } from "./components.js";
import { createElement, replaceContent } from "./dom.js";

const previewDelayMs = 200;

/** Returns the actions that the approver has for a request. submitDecision(id, action, comment) sends one. */
export function renderDecisionForm({ id, status, canDecide, canWithdraw }, submitDecision) {
  if (status === "pending" && !canDecide) {
    return renderNotice("plain", "You may not decide this call. It is your own, or you have none of the roles in approvals.roles.");
  }
  if (!canDecide && !canWithdraw) return null;
  const comment = createElement("input", { type: "text", oninput: schedulePreview });
  const preview = createElement("div", { "aria-live": "polite" });
  let previewTimer;

  function schedulePreview() {
    clearTimeout(previewTimer);
    previewTimer = setTimeout(showPreview, previewDelayMs);
  }

  // The gateway applies the length limit and the redaction, so the preview cannot differ from the stored comment.
  async function showPreview() {
    const text = comment.value;
    const notice = await postJSON("approvals/preview", { comment: text }).then(
      (prepared) => prepared.comment && renderNotice(prepared.comment === text.trim() ? "plain" : "warn",
        createElement("b", {}, "A denied caller reads: "), prepared.comment),
      (error) => renderNotice("bad", error.message));
    if (text === comment.value) replaceContent(preview, notice);
  }

  const createDecisionHandler = (action) => ({ detail: clickCount }) => {
    // The second click of a double click would hit the re-rendered button.
    if (clickCount <= 1) submitDecision(id, action, comment.value);
  };
  return [
    createElement("div.decision", {},
      renderField("Comment, for the audit log and a caller who is denied", comment),
      renderButton(canDecide ? "Deny" : "Withdraw the approval", createDecisionHandler("deny"), "danger"),
      canDecide && renderButton("Approve", createDecisionHandler("approve"), "primary")),
    preview,
  ];
}
