"""The calibration board, the markers and the card for an arm, as pages to print at their true size."""

import itertools

import cv2
import numpy as np
from cv2.typing import MatLike

from robotd.common.fitting import Array

DICTIONARY = cv2.aruco.DICT_5X5_100  # of the markers

BOARD_SQUARES = (7, 5)
SQUARE_MM = 35.0  # the board then fits both A4 and Letter
MARKER_MM = 150.0
CARD_IDS = (40, 41, 42, 43)  # two by two, and none of them is on the board
CARD_CELL_MM = 7.0
_CARD_MARGIN, _CARD_PITCH = 4, 8  # in cells: the white that the fingers hold, and from marker to marker
_CELLS_PER_SQUARE = 8  # a marker of six cells, with one of white around it
_PAGE_MM = (279.4, 210.0)  # what A4 and Letter have in common
_POINTS_PER_MM = 72 / 25.4


def small_markers() -> cv2.aruco.Dictionary:
    return cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)


def board(square_m: float = SQUARE_MM / 1000) -> cv2.aruco.CharucoBoard:
    return cv2.aruco.CharucoBoard(BOARD_SQUARES, square_m, square_m * 6 / _CELLS_PER_SQUARE, small_markers())


def board_cells() -> MatLike:
    """One pixel for each cell of the pattern."""
    columns, rows = (count * _CELLS_PER_SQUARE for count in BOARD_SQUARES)
    # Drawn large, since OpenCV rounds each marker's edges to a pixel.
    return np.ascontiguousarray(board().generateImage((columns * 10, rows * 10))[5::10, 5::10])


def marker_cells(id: int) -> MatLike:
    return cv2.aruco.generateImageMarker(cv2.aruco.getPredefinedDictionary(DICTIONARY), id, 7)


def card_cells() -> MatLike:
    """The card, with its margin."""
    cells = np.full((2 * _CARD_MARGIN + _CARD_PITCH + 6,) * 2, 255, np.uint8)
    for index, id in enumerate(CARD_IDS):
        top, left = (_CARD_MARGIN + _CARD_PITCH * step for step in divmod(index, 2))
        cells[top : top + 6, left : left + 6] = cv2.aruco.generateImageMarker(small_markers(), id, 6)
    return cells


def card_corners() -> Array:
    """Each marker's corners in OpenCV's order, in metres to the right of and above the card's middle."""
    clockwise = np.array([(-1, 1), (1, 1), (1, -1), (-1, -1)])
    middles = clockwise[[0, 1, 3, 2], None] * _CARD_PITCH / 2
    return np.asarray((middles + clockwise * 3) * CARD_CELL_MM / 1000, float)


def card_page() -> bytes:
    caption = "robotd arm card. Print at 100%, glue it to cardboard, and cut along the line."
    return _page(card_cells(), CARD_CELL_MM, caption, outline=True)


def board_page() -> bytes:
    caption = f"robotd calibration board. Print at 100%: each square is {SQUARE_MM:g} mm."
    return _page(board_cells(), SQUARE_MM / _CELLS_PER_SQUARE, caption)


def marker_page(id: int) -> bytes:
    caption = f"robotd marker {id}, this edge down. Print at 100%: the black square is {MARKER_MM:g} mm."
    return _page(marker_cells(id), MARKER_MM / 7, caption)


def _page(cells: MatLike, cell_mm: float, caption: str, outline: bool = False) -> bytes:
    """A one-page PDF. All the cells are one path, so that no seam shows between them."""
    (rows, columns), (width_mm, height_mm) = cells.shape, _PAGE_MM
    left, top = (width_mm - columns * cell_mm) / 2, (height_mm + rows * cell_mm) / 2
    lines = [f"{_POINTS_PER_MM:.6f} 0 0 {_POINTS_PER_MM:.6f} 0 0 cm"]
    lines += [
        f"{left + column * cell_mm:.4f} {top - (row + 1) * cell_mm:.4f} {cell_mm:.4f} {cell_mm:.4f} re"
        for row, column in itertools.product(range(rows), range(columns))
        if cells[row, column] < 128
    ]
    lines += ["f", f"BT /F 3 Tf {left:.1f} 7 Td ({caption}) Tj ET"]
    if outline:
        lines.append(f"0.1 w {left:.4f} {top:.4f} {columns * cell_mm:.4f} {-rows * cell_mm:.4f} re S")
    drawing = "\n".join(lines)
    box = f"[0 0 {width_mm * _POINTS_PER_MM:.2f} {height_mm * _POINTS_PER_MM:.2f}]"
    objects = (
        "<< /Type /Catalog /Pages 2 0 R /ViewerPreferences << /PrintScaling /None >> >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        f"<< /Type /Page /Parent 2 0 R /MediaBox {box} /Contents 4 0 R "
        "/Resources << /Font << /F 5 0 R >> >> >>",
        f"<< /Length {len(drawing)} >>\nstream\n{drawing}\nendstream",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    )
    text, index = "%PDF-1.6\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        index += f"{len(text):010d} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    trailer = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R >>\nstartxref\n{len(text)}\n%%EOF\n"
    return (text + index + trailer).encode("ascii")
