"""Work that a team does ahead comes in order, and its failures reach the caller."""

import pytest

from ooc_elm.runtime.team import Team


@pytest.mark.parametrize("size", [1, 2])
def test_items_made_ahead_keep_their_order_and_their_failure(size):
    def items():
        yield from range(5)
        raise KeyError("the sixth")

    seen = []
    with Team(size) as team, pytest.raises(KeyError, match="sixth"):
        seen.extend(team.ahead(items()))
    assert seen == list(range(5))
