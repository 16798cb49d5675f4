"""A driver for Whoosh: the documents that match a query, with how often they have its words."""

import sys

from whoosh.filedb.filestore import FileStorage
from whoosh.qparser import QueryParser


def main(folder, query):
    # Mapping would fetch the whole index from another site, where reading fetches what is used.
    index = FileStorage(folder, supports_mmap=False).open_index()
    with index.searcher() as searcher:
        hits = searcher.search(QueryParser("text", index.schema).parse(query), limit=None)
        for hit in hits:
            counts = [hit["text"].count(word) for word in query.split() if word.islower()]
            print(f"{hit.score:6.2f} {hit['name']} {counts}")


if __name__ == "__main__":
    main(*sys.argv[1:])
