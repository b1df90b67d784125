"""An ordinary program: it reads a document on standard input and prints its most frequent words."""

import re
import sys
from collections import Counter

words = Counter(re.findall(r"\w+", sys.stdin.buffer.read().decode(errors="replace").lower()))
print(f"{words.total()} words")
for word, count in words.most_common(10):
    print(count, word)
