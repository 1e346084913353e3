// Sends a queued round. The readings that are refused stay in the queue for mending. One that the reader could not
// confirm is stored, since it may be an alarm, and the reader is asked to check it.

import { postJson, toSentence } from "./api.js";
import { formatCount } from "./format.js";
import { addNotice, enqueueForm, registerSender } from "./queue.js";

export const formatRoundTime = (time) => time.replace("T", " ");

const formatLabel = (readings) => `${formatCount(readings.length, "reading")} of ${formatRoundTime(readings[0].time)}`;

// `isReviewed` is true if the user has seen the preview's verdicts on `readings`.
export const enqueueRound = (by, readings, isReviewed) =>
  enqueueForm(formatLabel(readings), [{ path: "round", body: { by, readings, isReviewed } }]);

registerSender("round", async ({ by, readings, isReviewed }) => {
  const reasons = new Map(); // by reading
  const { rows } = isReviewed ? { rows: [] } : await postJson("preview", { readings });
  for (const [index, { verdict, why: reason }] of rows.entries())
    if (verdict === "refused") reasons.set(readings[index], reason);
  const accepted = readings.filter((reading) => !reasons.has(reading));
  const { message = "", refused = [] } = accepted.length ? await postJson("round", { by, readings: accepted }) : {};
  for (const { index, reason } of refused) reasons.set(accepted[index], reason);
  const doubtfulRows = rows.filter(
    ({ verdict }, index) => ["suspicious", "backdated"].includes(verdict) && !reasons.has(readings[index]),
  );
  if (doubtfulRows.length) {
    const doubts = doubtfulRows.map(({ channel, why, age }) => (why ? `${channel}: ${why}` : `The date is ${age} ago`));
    await addNotice(
      `The round of ${formatRoundTime(readings[0].time)} is stored, but check it.`,
      `${[...new Set(doubts)].join(". ")}. If a reading is wrong, have it corrected on its channel's page.`,
    );
  }
  const remaining = [...reasons.keys()];
  const remainder = reasons.size > 0 && {
    body: { by, readings: remaining, reasons: [...reasons.values()] },
    label: formatLabel(remaining),
    error: toSentence(`${remaining[0].channel}: ${reasons.get(remaining[0])}`),
    mendHash: "#round",
  };
  return { message: message.split("\n")[0], remainder };
});
