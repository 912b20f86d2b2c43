"""A workbook's sheets, as the CSV that a careful person would save."""

import csv
import tempfile
import zipfile
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from typing import BinaryIO, TextIO

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from refund_agent.core.errors import BadInput

# A sheet is read whole, and running out of memory in that library ends the process.
MAX_UNPACKED_MB = 100
_DIGITS = 15  # a spreadsheet keeps no more


def sheets_in(name: str, file: BinaryIO) -> Iterator[tuple[str, TextIO]]:
    """Each visible sheet that has cells, with its name."""
    try:
        _check_size(name, file)
        file.seek(0)
        book = CalamineWorkbook.from_filelike(file)
        for about in book.sheets_metadata:
            if about.visible != SheetVisibleEnum.Visible:
                continue
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
            if sheet.start is None:
                continue
            with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as text:
                csv.writer(text).writerows(map(_cell, row) for row in sheet.iter_rows())
                yield about.name, text
    except (CalamineError, zipfile.BadZipFile):
        raise BadInput(
            f"{name} is an archive, or a workbook that is damaged or has a password. "
            "Unpack it, or save it as CSV."
        ) from None


def _check_size(name: str, file: BinaryIO) -> None:
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            size = sum(part.file_size for part in archive.infolist())
        if size > MAX_UNPACKED_MB * 1_000_000:
            raise BadInput(
                f"{name} unpacks to over {MAX_UNPACKED_MB} MB. Save it as CSV, which has no limit."
            )


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return value.isoformat(" ")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    # The spreadsheet has lost digits, so this must not pass for an id.
    if abs(value) >= 10**_DIGITS:
        return f"{value:E}"
    number = f"{Decimal(f'{value:.{_DIGITS}g}'):f}"
    # Write 1.234 as "1.2340", so that the point cannot be read as a thousands separator.
    return f"{number}0" if len(number.partition(".")[2]) == 3 else number
