"""The operands that a case stands for. docs/tolerance-model.md says what each kind of data is for."""
