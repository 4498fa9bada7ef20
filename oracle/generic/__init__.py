"""Operations made from a signature and a reference: a user's own, and the built-in ones that are like them.

`declare` reads the decorator's arguments into a `Description`, which is plain data and can be sent to another
process. `assemble` makes an `Operation` of it, from `geometry`, `options`, `data` and `bound`.
"""
