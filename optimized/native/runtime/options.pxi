# Options as keys. Two keys are equal only if no check or kernel could tell their options apart, which
# Python's own equality does not promise: 3 == 3.0, 0.0 == -0.0, and a tensor equals its earlier self.

cdef enum:
    MOST_NESTING = 4
    MOST_ENTRIES = 16  # of an array that is an option


class Opaque(Exception):
    """An option's value cannot be captured, so its call is planned afresh."""


cdef object option_key(object option, int depth):
    cdef object kind = type(option)
    cdef double number
    if kind is int or kind is str or option is None:
        return option
    if kind is float:
        number = option
        return PyBytes_FromStringAndSize(<char*>&number, sizeof(number))
    if depth > MOST_NESTING:
        raise Opaque
    if isinstance(option, (tuple, list)):
        return tagged(kind, option, depth)
    if isinstance(option, (int, str, type, range, cnp.dtype, cnp.integer)):
        return kind, option
    if isinstance(option, cnp.floating):
        return kind, option.tobytes()
    if fields := getattr(kind, "__dataclass_fields__", None):
        return tagged(kind, [getattr(option, name) for name in fields], depth)
    try:
        if prod(option.shape) <= MOST_ENTRIES:
            return kind, option.dtype, option_key(option.tolist(), depth + 1)
    except Exception:
        pass  # validation names what is wrong with it
    raise Opaque


cdef tuple tagged(object kind, object entries, int depth):
    cdef list key = [kind]
    for entry in entries:
        key.append(option_key(entry, depth + 1))
    return tuple(key)
