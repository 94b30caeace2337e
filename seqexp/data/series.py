"""Where the first release kept `Series`. Users' readers import it from here."""

from seqexp.data.readers.table.series import Series

__all__ = ["Series"]
