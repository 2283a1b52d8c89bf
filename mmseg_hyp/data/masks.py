"""The masks of a user's own folder, in whichever way they hold their ids.

A file may hold grey ids, one bit, palette indices, colours or an alpha channel. Where one file
cannot show that it is read right, it reports its conventions, and the dataset's check compares
those of all files.
"""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmseg_hyp.data.class_table import OPTIONAL_NAMES, ClassTable, Colour, voc_colours
from mmseg_hyp.data.directories import MASK_EXTENSIONS, Directories, NamedFiles
from mmseg_hyp.data.images import Raster, read_mask
from mmseg_hyp.data.label_tables import IGNORED, run_length_encode
from mmseg_hyp.data.labels import IdLabel, LabelReport
from mmseg_hyp.errors import InputError, abbreviate
from mmseg_hyp.hierarchy import name_key
from mmseg_hyp.utils.reading import reading

#: A mask's ids (H, W), and its conventions.
_Decoded = tuple[np.ndarray, dict[str, str]]
_WHITE = 255
_MEANING_OF_WHITE = 'white (255)'
_VISIBLE_COLOUR = 'the colour of the visible pixels'
_COLOUR_ADVICE = 'write labelmap.txt, with a line such as "car:0,0,142::" for each class'
#: Masks beside a blank one that are read, at most, to see whether they use their alpha channel.
_NEIGHBOURS = 64
_VOC_IDS = voc_colours()


def advice_for(convention: str) -> str:
    """What to do about masks that disagree on a convention."""
    if convention == _MEANING_OF_WHITE:
        return 'give the id 255 a line in class_ids.csv, with a blank name if it is to be ignored'
    return f'if the colours tell the classes, as after an image optimiser, {_COLOUR_ADVICE}'


@dataclass(frozen=True)
class _Colours:
    """A mask as indices (H, W) into a table (colours, 4) of RGBA, and the indices that occur."""

    indices: np.ndarray
    table: np.ndarray
    used: np.ndarray
    is_palette: bool

    @classmethod
    def of(cls, mask: Raster) -> '_Colours':
        if mask.palette is not None:
            indices = mask.pixels[..., 0]
            used = np.unique(run_length_encode(indices)[0])
            missing = max(int(used[-1]) + 1 - len(mask.palette), 0)
            table = np.vstack([mask.palette, np.tile([0, 0, 0, 255], (missing, 1))])
            return cls(indices, table.astype(np.int64), used, True)
        height, width, bands = mask.pixels.shape
        if bands > 4 or (bands > 1 and mask.pixels.dtype not in (np.uint8, np.uint16)):
            raise InputError(f'has {bands} bands: save one band of class ids')
        pixels = mask.pixels.reshape(-1, bands)
        packed = np.zeros((len(pixels), 4), pixels.dtype)
        packed[:, :bands] = pixels
        values, lengths = run_length_encode(packed.view(f'u{4 * pixels.itemsize}'))
        distinct, inverse = np.unique(values, return_inverse=True)
        stored = distinct.view(pixels.dtype).reshape(-1, 4).astype(np.int64)
        rgb = stored[:, :3] if bands > 2 else stored[:, [0, 0, 0]]
        alpha = np.full(len(stored), _WHITE)
        if bands in (2, 4):
            opaque = stored[:, bands - 1] == np.iinfo(pixels.dtype).max
            alpha = np.where(opaque, _WHITE, stored[:, bands - 1])
        indices = inverse.astype(np.int32).repeat(lengths).reshape(height, width)
        return cls(indices, np.column_stack([rgb, alpha]), np.arange(len(stored)), False)

    @property
    def rgb(self) -> list[Colour]:
        """The colour of each index that occurs."""
        return [tuple(colour) for colour in self.table[self.used, :3].tolist()]

    @property
    def alpha(self) -> np.ndarray:
        return self.table[self.used, 3]

    @property
    def is_grey(self) -> bool:
        return bool((self.table[:, :3] == self.table[:, :1]).all())

    @property
    def is_blank(self) -> bool:
        """Whether it has one opaque colour, which does not show where its ids would be."""
        return len(self.used) == 1 and self.alpha[0] == _WHITE

    def translate(self, values: np.ndarray | list[int]) -> np.ndarray:
        """Give each pixel the value of its index. There is a value for each index that occurs."""
        table = np.zeros(len(self.table), np.int32)
        table[self.used] = values
        return table.take(self.indices)


@dataclass(frozen=True)
class MaskLabel(IdLabel):
    """A PNG, TIFF or BMP mask, whose values ``classes`` explains."""

    classes: ClassTable

    def read(self) -> np.ndarray:
        return self.inspect().labels

    def inspect(self) -> LabelReport:
        with reading(self.path):
            ids, conventions = self._decode(read_mask(self.path))
            return LabelReport(self.table.map(ids), conventions=conventions)

    def _decode(self, mask: Raster) -> _Decoded:
        values = mask.pixels[..., 0]
        if values.dtype == bool:
            return self._black_and_white(values)
        is_grey = mask.palette is None and mask.pixels.shape[2] == 1
        if is_grey and not (self.classes.colours_are_stated and values.dtype == np.uint8):
            return self._grey(values)

        colours = _Colours.of(mask)
        if mask.has_alpha and self._is_in_alpha(colours):
            return self._alpha(colours)
        known = self.classes.colours
        by_colour = self.classes.colours_are_stated or not (colours.is_palette or colours.is_grey)
        if by_colour and all(colour in known for colour in colours.rgb):
            return colours.translate([known[colour] for colour in colours.rgb]), {}
        if colours.is_palette:
            return self._palette(colours)
        if colours.is_grey:
            return self._grey(colours.translate([colour[0] for colour in colours.rgb]))
        raise self._unknown_colours(colours)

    def _unknown_colours(self, colours: _Colours) -> InputError:
        if not self.classes.colours_are_stated:
            return InputError(f'is a colour picture: use masks of ids, or {_COLOUR_ADVICE}')
        unknown = [str(colour) for colour in colours.rgb if colour not in self.classes.colours]
        return InputError(
            f'has colours that labelmap.txt lacks: {abbreviate(unknown)}. Add them there, or '
            'restore the mask if it was resized or compressed'
        )

    @property
    def _white_is_second_class(self) -> bool:
        """With two ids, and unless 255 is one of them, a mask of two states shows both."""
        return len(self.classes.names) == 2 and IGNORED not in self.classes.names

    def _grey(self, values: np.ndarray) -> _Decoded:
        if values.dtype.kind == 'f':
            if not (np.isfinite(values) & (values == values.round())).all():
                raise InputError('holds values that are not whole numbers: save class ids')
            values = values.astype(np.int64)
        if self._white_is_second_class and values.any():
            return values, {_MEANING_OF_WHITE: 'an ignored pixel'}
        return values, {}

    def _black_and_white(self, is_white: np.ndarray) -> _Decoded:
        white = self.classes.colours.get((_WHITE, _WHITE, _WHITE), IGNORED)
        if self.classes.colours_are_stated and white != IGNORED:
            return np.where(is_white, white, self.classes.colours.get((0, 0, 0), 0)), {}
        if self._white_is_second_class and is_white.any():
            second = max(self.classes.names)
            return np.where(is_white, second, 0), {_MEANING_OF_WHITE: 'a class'}
        return np.where(is_white, IGNORED, 0), {}

    def _palette(self, colours: _Colours) -> _Decoded:
        """An optimiser turns grey ids into a grey palette. Any other palette is only for show."""
        greys = set(colours.table[:, 0].tolist())
        # A palette that was never filled in is black throughout.
        is_unset = greys == {0} and len(colours.table) > 1
        if colours.is_grey and not is_unset and greys <= {*self.classes.names, IGNORED}:
            values = colours.translate([colour[0] for colour in colours.rgb])
            if not greys <= {0, _WHITE} or not self._white_is_second_class:
                ids, conventions = self._grey(values)
                by_value = {f'the colour {rgb}': f'the id {rgb[0]}' for rgb in colours.rgb}
                return ids, {**conventions, **by_value}
            if colours.table[0, 0] == 0:  # index and colour agree on which class is which
                ids, conventions = self._black_and_white(values == _WHITE)
                return ids, {**conventions, **_palette_conventions(colours)}
        if self.classes.colours_are_stated:
            raise self._unknown_colours(colours)
        if self._looks_reordered(colours):
            raise InputError(
                f'has the palette {abbreviate(list(map(str, colours.rgb)))}, whose order '
                'suggests an image optimiser, so its indices may not be class ids: '
                f'{_COLOUR_ADVICE}'
            )
        return colours.indices, _palette_conventions(colours)

    def _looks_reordered(self, colours: _Colours) -> bool:
        """Tell whether a palette has no spare entry, and has well-known colours out of place."""
        if len(set(colours.rgb)) != len(colours.table) or colours.is_grey:
            return False
        voc_ids = [_VOC_IDS.get(colour) for colour in colours.rgb]
        if None not in voc_ids and (0, 0, 0) in colours.rgb:
            return voc_ids != colours.used.tolist()
        if (0, 0, 0) not in colours.rgb[1:]:
            return False
        name = self.classes.names.get(colours.rgb.index((0, 0, 0)), '')
        return bool(name) and name_key(name) not in OPTIONAL_NAMES

    def _is_in_alpha(self, colours: _Colours) -> bool:
        if colours.is_blank:
            return _folder_uses_alpha(self.path.parent)
        if (colours.alpha == _WHITE).all():
            return False
        if len(set(colours.rgb)) == 1:
            return True
        visible = _visible_colours(colours)
        if len(visible) != 1 or colours.is_palette or self.classes.colours_are_stated:
            return False
        red, green, blue = visible[0]
        is_id = red == green == blue and 0 < red < _WHITE and red in self.classes.names
        return not is_id

    def _alpha(self, colours: _Colours) -> _Decoded:
        alpha = colours.translate(colours.alpha)
        if set(colours.alpha.tolist()) <= {0, _WHITE}:
            ids, conventions = self._black_and_white(alpha == _WHITE)
        else:
            ids, conventions = self._grey(alpha)
        for colour in _visible_colours(colours):
            conventions[_VISIBLE_COLOUR] = str(colour)
        return ids, conventions


def _visible_colours(colours: _Colours) -> list[Colour]:
    pairs = zip(colours.rgb, colours.alpha.tolist(), strict=True)
    return list({colour for colour, alpha in pairs if alpha})


def _palette_conventions(colours: _Colours) -> dict[str, str]:
    palette = [tuple(colour) for colour in colours.table[:, :3].tolist()]
    conventions = {}
    for index in colours.used.tolist():
        conventions[f'the palette index {index}'] = str(palette[index])
        conventions[f'the colour {palette[index]}'] = f'the id {palette.index(palette[index])}'
    return conventions


@functools.lru_cache(maxsize=1024)
def _folder_uses_alpha(folder: Path) -> bool:
    """Whether the first mask in a folder that is not blank has transparent pixels."""
    masks = NamedFiles(str(folder), Directories().files(str(folder)), MASK_EXTENSIONS).paths
    for name in sorted(masks)[:_NEIGHBOURS]:
        path = Path(masks[name])
        try:
            with reading(path):
                mask = read_mask(path)
                colours = _Colours.of(mask) if mask.has_alpha else None
        except InputError:  # the check names that file when it comes to it
            continue
        if colours and not colours.is_blank:
            return bool((colours.alpha < _WHITE).any()) and len(_visible_colours(colours)) <= 1
    return False
