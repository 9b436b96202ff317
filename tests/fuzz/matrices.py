"""The lines that cut a tensor's last two dims into tiles, as a product does."""

from fuzz.arrangements import text


def draw_tile(rng, target):
    """``(m, n, k)``. With 64 rows and four warps, an H100 uses ``wgmma``."""
    rows = [16, 32, 64, 64] if target.is_parallel else [16, 16, 32, 64]

    return rng.choice(rows), rng.choice([16, 32, 32, 64]), rng.choice([16, 16, 32, 32, 64])


def tiled(name, tile, batch_dims=0):
    """One tile a program."""
    lines = [f"{name} = {name}.tile({text([1] * batch_dims + list(tile))})"]

    return lines + [f"{name}.dtype = {name}.dtype.squeeze({text(range(batch_dims))})"] * bool(
        batch_dims
    )


def looped(name, tile, axis, model, batch_dims=0):
    """The row or the column of tiles along ``axis``, for each program that ``model`` has."""
    dims, dim = range(batch_dims + 2), batch_dims + axis
    counts = text(-1 if d == dim else 1 for d in dims)
    repeats = text(f"{model}.shape[{d}]" if d == dim else -1 for d in dims)
    lines = [
        f"{name} = {name}.tile({text([1] * batch_dims + list(tile))})",
        f"{name} = {name}.tile({counts}).expand({repeats})",
        f"{name}.dtype = {name}.dtype.squeeze({text(d for d in dims if d != dim)})",
    ]

    return lines + [squeezed(name, range(batch_dims))] * bool(batch_dims)


def squeezed(name, dims):
    """Of the tiles that a loop steps through."""
    return f"{name}.dtype.dtype = {name}.dtype.dtype.squeeze({text(dims)})"
