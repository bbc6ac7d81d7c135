"""Amounts as people read them."""

#: A person who is asked about "37,000 bitcoin" would misread the amount.
BASE_UNITS = {"bitcoin": "sats", "ethereum": "wei", "litecoin": "litoshis", "stellar": "stroops"}


def describe_amount(amount: int, unit: str) -> str:
    return f"{amount:,} {BASE_UNITS.get(unit, 'pi units' if unit == 'pi' else unit)}"
