from kit._errors import check_option  # noqa: F401
from kit._util.names import (  # noqa: F401
    Label,
    as_labels,
    is_label,
    listing,
    pluralise,
    suggestion,
    to_python,
    warn,
)
