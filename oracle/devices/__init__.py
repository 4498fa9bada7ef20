"""Where operands live during a call: `host` places, poisons and inspects them, and `handover` gives them out."""
