from typing import Any

FIRST_CODE: int
CODE_SPAN: int

def keys_and_knots(*arrays: Any) -> int: ...
def resolve(*arrays: Any) -> int: ...
