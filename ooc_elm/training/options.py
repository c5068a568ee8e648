"""Release 1.0.0's pickles of an `OnlineELM` name this class, whose content is no longer read."""


class Options:
    pass
