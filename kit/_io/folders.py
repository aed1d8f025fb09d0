"""The folder of several responses, which has a folder for each."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence

from kit._util.names import Label

FIT_FILE, FINDINGS_FILE, REPORT_FILE = "fit.nc", "findings.csv", "report.html"
LONGEST_NAME = 60  # characters, of up to 4 bytes each; a file system allows 255 bytes
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def folder_names(responses: Sequence[Label]) -> list[str]:
    """One for each, valid on any system, and distinct also where case does not count."""
    texts = [each if isinstance(each, str) else f"column {each}" for each in responses]
    plain = [re.sub(r"[^\w.-]+", "_", each)[:LONGEST_NAME].strip("._-") for each in texts]
    counts = Counter(name.casefold() for name in (*plain, "", FIT_FILE, FINDINGS_FILE, REPORT_FILE))
    return [
        name
        if counts[name.casefold()] == 1 and not _WINDOWS_DEVICE.fullmatch(name)
        else f"{name.replace('.', '_')}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"
        for name, text in zip(plain, texts, strict=True)
    ]
