"""What holds for a model's calls, and theirs alone, while the owner has no policy."""

from automorph_sdk.guard import Policy
from automorph_sdk.tools.schema import TOOLS

_HARMLESS = [tool.name for tool in TOOLS.values() if not (tool.moves_money or tool.stored_keys)]
_MONEY = ["hire", "cancel_job", "pay", *(tool.name for tool in TOOLS.values() if tool.moves_money)]


def _reviewing_money(*but: str) -> Policy:
    return Policy(
        mission="A model chooses the calls, so a person approves whatever moves money",
        allow=[*_HARMLESS, *but],
        review=[name for name in _MONEY if name not in but],
        approval_timeout=3600.0,
    )


DEFAULT = _reviewing_money()
#: An approved hire covers these steps of that one job, within its budget. It never covers the release.
APPROVED_HIRE = _reviewing_money("create_request", "update_bid_status", "pay", "fund_request")
APPROVED_REFUND = _reviewing_money("refund_escrow")
