"""Where operands live during a call: `host` places, poisons and inspects; `handover` gives them out."""
