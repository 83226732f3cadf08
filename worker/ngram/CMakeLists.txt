# N-gram language models.
