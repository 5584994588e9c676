"""One module a loader. Each has a class `Stream`, and `convert` if the loader needs a copy.

`convert(dataset, out)` writes the copy into an empty folder.

`Stream(job, state)` opens one rank's loader, and resumes it unless `state` is None. A `for` over it
gives the rest of the epoch, shuffled, as NumPy arrays of `(batch_size, seq_len)` ids of 32 bits or
more. Another `for` gives another epoch. `state()` gives something to pickle, which resumes after
the last batch handed out.

Each `collate_fn` gives NumPy arrays, which are widened only afterwards. From a worker, these arrive
several times sooner than tensors do.
"""
