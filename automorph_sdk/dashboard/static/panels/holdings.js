// Where the money is now: in the wallet, in escrow, on hold, or on its way back.

import { withQuery } from "../lib/api.js";
import { button, code, el, facts, fill, joined, link, set, toast } from "../lib/dom.js";
import { ago, amount, plural, soon } from "../lib/format.js";
import { panel } from "../lib/list.js";
import { command, subscribe } from "../lib/live.js";
import { playTag } from "./jobs.js";

/** A tile that shows a part as figures, each an amount with a remark. Units are never added together. */
function tile(id, title, href, part, figuresOf, { signal }) {
  const content = el("div.stack");
  const figure = (each) =>
    el(
      "p",
      each.chain && el("strong", amount(each.amount, each.chain)),
      el("small", each.remark, " ", playTag(each)),
    );
  const show = (value) => fill(content, figuresOf(value).map(figure));
  const fail = (error) => fill(content, el("small.bad.toned", `This cannot be read: ${error.message}`));
  subscribe(part, show, { fail, signal });
  return link(`a#${id}.panel.tile`, href, el("h3", title), content);
}

const orElse = (figures, remark) => (figures.length ? figures : [{ remark }]);

const networkName = (network) => (network === "mainnet" ? network : `${network}, test coins`);

function walletFigures({ wallet }) {
  if (!wallet) return [{ remark: "This profile has none" }];
  const { confirmed, pending, network, problem } = wallet;
  const remark = joined([
    networkName(network),
    pending > 0 && `${amount(pending, "bitcoin")} more is pending`,
    problem && el("span.warn.toned", "may be out of date"),
  ]);
  return [{ chain: "bitcoin", amount: confirmed, remark }];
}

function escrowFigures({ in_escrow: sums }) {
  const remark = ({ role, count }) =>
    role === "buyer" ? `for ${plural(count, "job")}` : `to come, from ${plural(count, "sale")}`;
  return orElse(
    sums.map((each) => ({ ...each, remark: remark(each) })),
    "Nothing is in escrow",
  );
}

function holdFigures({ on_hold: sums }) {
  return orElse(
    sums.map((each) => ({ ...each, remark: "set aside, not yet paid" })),
    "Nothing is on hold",
  );
}

function refundFigures({ refundable: sums }) {
  const remark = ({ when, count, first_at: first }) =>
    ({
      now: el("span.good.toned", "can be taken now"),
      sent: "on its way back",
      later: first ? [count > 1 && "the first ", soon(first)] : "once it matures",
    })[when];
  return orElse(
    sums.map((each) => ({ ...each, remark: remark(each) })),
    "No refund is due",
  );
}

export function holdings(route) {
  const jobs = (group) => withQuery("#/jobs", { state: group });
  const tiles = el(
    "section#holdings",
    tile("balance", "Wallet", "#/money", "wallet", walletFigures, route),
    tile("in-escrow", "In escrow", jobs("in_escrow"), "money", escrowFigures, route),
    tile("on-hold", "On hold", jobs("open"), "money", holdFigures, route),
    tile("refundable", "Refundable", jobs("refundable"), "money", refundFigures, route),
  );
  return set(tiles, { "aria-label": "Where the money is" });
}

export function walletPanel({ signal }) {
  const empty = ["This profile has no wallet. ", command("wallet create --help"), " says how to make one."];
  const list = panel("wallet", "Wallet", { empty, keyOf: () => "wallet", render: walletCard });
  subscribe("wallet", ({ wallet }) => list.show(wallet ? [wallet] : []), { fail: list.fail, signal });
  return list;
}

function walletCard({ network, confirmed, pending, address, synced_at: synced, problem }) {
  const copy = () => navigator.clipboard.writeText(address).then(() => toast("The address is copied."));
  return el(
    "div.card",
    facts([
      ["Network", networkName(network)],
      ["Confirmed", amount(confirmed, "bitcoin")],
      ["Pending", amount(pending, "bitcoin")],
      ["Deposit to", code(address)],
      ["Checked", synced ? ago(synced) : "never"],
    ]),
    problem && el("p.notice.warn", el("strong", "The balance may be out of date: "), problem),
    el("div.actions", button("button", "Copy the address", copy)),
  );
}
