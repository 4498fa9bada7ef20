"""What is tried: cases and their text, the data that they stand for, and the strategies that draw them."""
