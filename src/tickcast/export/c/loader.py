"""In the library: read, check and relocate a data file, once however many streams use it."""

from tickcast.compiled.jit import kernel
from tickcast.compiled.struct import I64, shifted
from tickcast.export.c import codes, system
from tickcast.export.c.image import CODE, KINDS, LINE, OWN, SHARED, WORD
from tickcast.export.c.layout import HEADER_SIZE, Header, sum_words
from tickcast.export.c.levels import EAX, XCR0, Bit
from tickcast.export.c.system import Symbol, address_of, constant, pointer_to, scratch

BUILD = Symbol("build")  # see `Header.build`
ENTRIES = Symbol("entries")  # their addresses, by number
NEEDS = Symbol("needs")  # a count, and then so many `Bit`s
LOADED = Symbol("loaded")  # the address of the first `Header`, and then a mutex, which zeros leave unlocked
LOADED_WORDS = 8

_build, _entries, _needs, _loaded = (symbol.words for symbol in (BUILD, ENTRIES, NEEDS, LOADED))
_as_words, _as_header = pointer_to(I64), pointer_to(Header)
_file_name, _for_reading, _empty = map(constant, (f"/{codes.DATA_FILE}", "rbe", ""))
_BIT_WORDS, _EXTENDED_LEAVES = len(Bit._fields), 0x8000_0000
_HUGE_PAGE, _HUGE_FROM, _MADV_HUGEPAGE = 2 << 20, 1 << 20, 14
# Words of Linux's `struct statx`.
_STATX_WORDS, _INODE, _SIZE, _CHANGED, _MODIFIED, _DEVICE = 32, 4, 5, 12, 14, 17
_AT_EMPTY_PATH, _STATX_BASIC_STATS = 0x1000, 0x7FF
_statx_buffer = scratch(_STATX_WORDS)


@kernel
def cpu_suffices() -> bool:
    """Whether this CPU, and its operating system, can run the entries."""
    for k in range(_needs()[0]):
        need = shifted(_needs(), 1 + k * _BIT_WORDS)
        leaf, subleaf, register, bit = need[0], need[1], need[2], need[3]
        if leaf == XCR0:
            reported = system.saved_registers()
        elif leaf <= system.cpuid(leaf & _EXTENDED_LEAVES, 0)[EAX]:
            reported = system.cpuid(leaf, subleaf)[register]
        else:
            return False
        if not reported >> bit & 1:
            return False
    return True


@kernel
def patch(own: int, size: int, shared: int, pairs: I64, count: int) -> None:
    """Write those of the patches that lie within the `size` bytes at `own`."""
    for k in range(count):
        place, kind, value = pairs[2 * k] // KINDS, pairs[2 * k] % KINDS, pairs[2 * k + 1]
        if place < size // WORD:
            base = own if kind == OWN else shared if kind == SHARED else 0
            _as_words(own)[place] = _entries()[value] if kind == CODE else base + value


@kernel
def _read(file: int, size: int) -> int:
    """The address of the file's relocated contents, or a negative code."""
    if size < HEADER_SIZE or size % WORD:
        return codes.DAMAGED
    # On a huge page, large weights spread evenly over the L2 cache.
    unit = _HUGE_PAGE if size > _HUGE_FROM else LINE
    room = (size + unit - 1) // unit * unit
    memory = system.aligned_alloc(unit, room)
    if not memory:
        return codes.NO_MEMORY
    if unit == _HUGE_PAGE:
        system.madvise(memory, room, _MADV_HUGEPAGE)
    header = _as_header(memory)
    if system.fread(memory, 1, size, file) != size:
        fault = codes.UNREADABLE
    elif header.size != size or header.checksum != sum_words(_as_words(memory + WORD), size // WORD - 1):
        fault = codes.DAMAGED
    elif header.build != _build()[0]:
        fault = codes.MISMATCHED
    else:
        pairs = _as_words(memory + header.relocations)
        patch(memory, header.relocations, memory, pairs, (size - header.relocations) // (2 * WORD))
        return memory
    system.free(memory)
    return fault


@kernel
def _share(file: int) -> int:
    """`acquire`, for an open file."""
    status = _statx_buffer()
    if system.statx(system.fileno(file), _empty(), _AT_EMPTY_PATH, _STATX_BASIC_STATS, address_of(status)):
        return codes.UNREADABLE
    size = status[_SIZE]
    for k, word in enumerate((_INODE, _SIZE, _CHANGED, _CHANGED + 1, _MODIFIED, _MODIFIED + 1, _DEVICE)):
        status[k] = status[word]
    identity, model = sum_words(status, k + 1), _loaded()[0]
    while model and _as_header(model).file != identity:
        model = _as_header(model).next
    if not model:
        model = _read(file, size)
        if model < 0:
            return model
        header = _as_header(model)
        header.file, header.next, _loaded()[0] = identity, _loaded()[0], model
    _as_header(model).users += 1
    return model


@kernel
def acquire(folder: int) -> int:
    """The address of the `Header` of the model in `folder`, until `release`; or a negative code."""
    length = system.strlen(folder)
    path = system.malloc(length + system.strlen(_file_name()) + 1)
    if not path:
        return codes.NO_MEMORY
    system.strcpy(path, folder)
    system.strcpy(path + length, _file_name())
    file = system.fopen(path, _for_reading())
    system.free(path)
    if not file:
        return codes.UNREADABLE
    system.lock(address_of(_loaded()) + WORD)
    model = _share(file)
    system.unlock(address_of(_loaded()) + WORD)
    system.fclose(file)
    return model


@kernel
def release(model: int) -> None:
    """Give back what `acquire` gave. The last user frees it."""
    system.lock(address_of(_loaded()) + WORD)
    header = _as_header(model)
    header.users -= 1
    if not header.users:
        before = _loaded()[0]
        if before == model:
            _loaded()[0] = header.next
        else:
            while _as_header(before).next != model:
                before = _as_header(before).next
            _as_header(before).next = header.next
        system.free(model)
    system.unlock(address_of(_loaded()) + WORD)
