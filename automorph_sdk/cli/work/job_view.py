"""Takes a person through a job: its progress on stderr, two questions, and the result on stdout."""

import asyncio
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import click

from automorph_sdk.cli.output import clean, note, print_data, print_json
from automorph_sdk.client.async_client import AutomorphClient
from automorph_sdk.common.amounts import describe_amount
from automorph_sdk.common.callbacks import call_back
from automorph_sdk.errors import AutomorphError, JobError
from automorph_sdk.jobs.buyer.bids import Bid
from automorph_sdk.jobs.buyer.job import Job
from automorph_sdk.jobs.program import Program
from automorph_sdk.jobs.records import Step
from automorph_sdk.jobs.workplace import play_wallet
from automorph_sdk.money.wallet import (
    ManualWallet,
    Payment,
    SandboxWallet,
    Wallet,
    ask_at_terminal,
    has_terminal,
)

_GOOD = ("locked", "delivered", "released", "refunded", "earned")
_BAD = ("abandoned", "doubted", "rejected", "overdue", "unsure", "cancelled", "failed", "unpaid")
_WAITS = {"bidding": "Gathering bids", "paid": "Checking the escrow", "working": "Waiting for the result"}


async def default_wallet(client: AutomorphClient) -> Wallet:
    return await play_wallet(client) or ManualWallet()


def one_line(text: object, width: int = 200) -> str:
    line = clean(" ".join(str(text).split()))
    return line if len(line) <= width else f"{line[: width - 1]}…"


def show_line(label: str, text: str) -> None:
    colour = "green" if label in _GOOD else "yellow" if label in _BAD else "cyan"
    erase = "\r\x1b[K" if sys.stderr.isatty() else ""  # the spinner
    click.echo(
        f"{erase}{click.style(label.capitalize().rjust(10), colour, bold=True)}  {text}".rstrip(), err=True
    )


def show_step(step: Step) -> None:
    show_line(step.name, one_line(step.detail))


def _read_yes_or_no(question: str) -> bool | None:
    styled = click.style(question, bold=True) if sys.stderr.isatty() else question
    while line := ask_at_terminal(f"{'':12}{styled} [y/n] "):
        if (answer := line.strip().lower()) in ("y", "yes", "n", "no"):
            return answer.startswith("y")
    return None


@dataclass
class Guide:
    job: Job
    wallet: Wallet
    yes: bool
    check: Program | None
    as_json: bool
    _shown: str | None = None
    _may_spin: bool = True

    @property
    def _resume(self) -> str:
        return f"automorph jobs resume {self.job.id[:8]}"

    async def finish(self) -> None:
        """Take the job as far as it can go. Raise unless that is to a result."""
        job = self.job
        job.on_step(show_step)
        spinner = asyncio.create_task(self._spin())
        try:
            await self._advance()
        except asyncio.CancelledError:
            show_line("stopped", f"job {job.id[:8]} is {job.state}. To go on: {self._resume}")
            raise
        except AutomorphError as error:
            if not job.record.finished and "automorph jobs" not in error.hint:
                error.hint = f"{error.hint} To go on: {self._resume}"
            raise
        finally:
            spinner.cancel()
            self._erase_spinner()
            if self.as_json:
                print_json(job.summary())

    async def _advance(self) -> None:
        job = self.job
        if job.state == "draft":
            await job.post()
        if job.state == "bidding":
            await job.hold_auction(on_bid=self._show_bid)
        if "fund" in job.actions:
            await self._pay()
        await job.run()
        while job.state == "delivered":
            verdict = await self._judge()
            if verdict is None:
                note(
                    f"Nothing is released yet. To give a verdict: automorph jobs release|reject {job.id[:8]}"
                )
                return
            await (job.release() if verdict else job.reject())
            if job.state == "refund_due":
                show_line("waiting", "a while for another result, since anyone can post one. Ctrl-C is safe.")
            await job.run()
        if job.state == "released":
            self._show_result()
        elif job.state == "refund_due":
            raise JobError(
                f"{job.record.reason or 'there is no result'}; "
                f"the refund matures at {job.record.refund_matures}",
                code="refund_due",
                hint=f"Then run `automorph jobs refund {job.id[:8]}`. Until then, `{self._resume}` looks for "
                "another result.",
            )
        elif job.state != "refunded":
            raise JobError(job.record.reason or f"the job is {job.state}", hint="Nothing was paid.")

    async def _pay(self) -> None:
        job = self.job
        if job.state != "paid" and not self.yes and (due := await self._quote()):
            *fees, escrow = due
            cost = describe_amount(escrow.amount, escrow.chain)
            cost += f", plus a fee of {fees[0].amount:,}" if fees else ""
            play = " (play money)" if isinstance(self.wallet, SandboxWallet) else ""
            agreed = await self._ask(f"Pay {cost}, into escrow{play}?")
            if agreed is None:
                hint = f"To pay: {self._resume} --yes"
                raise JobError("there is nobody to ask before paying", code="declined", hint=hint)
            if not agreed:
                await job.cancel()
                raise JobError("the job is cancelled", code="declined", hint="Nothing is in its escrow.")
        with self._still():
            await job.fund()

    async def _quote(self) -> list[Payment]:
        with self._still():  # the wallet may ask about an earlier try
            return await self.job.quote()

    async def _judge(self) -> bool | None:
        result = self.job.result
        text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
        if self.check:
            with self._still():
                code, output = await self.check.run(text)
            show_line("checked", f"exit code {code}  {one_line(output)}")
            return code == 0
        if self.yes and (self.job.record.play_money or not self.job.price):
            self._show_result()
            return True
        if has_terminal() and (self.as_json or not sys.stdout.isatty()):
            note(f"\n{text}\n")  # the person must see it, and stdout must get only one that they accept
        else:
            self._show_result()
        price = describe_amount(self.job.price or 0, self.job.record.chain)
        return await self._ask(
            f"Release {price} for this result?" if self.job.price else "Accept this result?"
        )

    async def _ask(self, question: str) -> bool | None:
        """Return None where nobody can answer."""
        with self._still():
            return await call_back(_read_yes_or_no, question) if has_terminal() else None

    def _show_result(self) -> None:
        if not self.as_json and self._shown != self.job.record.digest:
            self._shown = self.job.record.digest
            self._erase_spinner()
            click.echo(err=True)
            print_data(self.job.result)
            click.echo(err=True)

    def _show_bid(self, bid: Bid) -> None:
        rating = f"{bid.rating:.1f}/10 from {bid.ratings}" if bid.rating else "not yet rated"
        amount = describe_amount(bid.amount, self.job.record.chain)
        aside = click.style(f"{rating:<15} {one_line(bid.message, 40)}".rstrip(), dim=True)
        show_line("bid", f"{amount:>11}  {one_line(bid.name or bid.bidder, 36):<18} {aside}")

    @contextmanager
    def _still(self) -> Iterator[None]:
        """Leave the terminal to a prompt or a program."""
        self._may_spin = False
        self._erase_spinner()
        try:
            yield
        finally:
            self._may_spin = True

    def _erase_spinner(self) -> None:
        if sys.stderr.isatty():
            click.echo("\r\x1b[K", nl=False, err=True)

    async def _spin(self) -> None:
        turn = 0
        while sys.stderr.isatty():
            await asyncio.sleep(0.1)
            if self._may_spin and not self.job.record.finished:
                doing = _WAITS.get(
                    self.job.state, "Waiting for another result" if self.job.record.reason else ""
                )
                click.secho(f"\r\x1b[K{'⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏'[turn % 10]:>10}  {doing}", nl=False, err=True, dim=True)
                turn += 1
