"""The steps of a sale, in order: bidding, funding, work, delivery and payout."""
