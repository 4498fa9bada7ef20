import sys
from pathlib import Path

# The corpus is not installed. Appended, so that the checkout's other folders shadow nothing.
sys.path.append(str(Path(__file__).parents[2]))
