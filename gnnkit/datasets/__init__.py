"""Public data sets, and readers for your own files.

`datasets.load` gives a public or generated data set by name, and the `read_` functions read your files. The
readers of tables work out whatever you do not specify, list those guesses in the result's `assumptions`, and
raise an error where a file is ambiguous. Each assumption ends with the option that overrides it.

**Tables.** A table is a pandas DataFrame, or the path of a CSV, TSV, whitespace-separated or Parquet file.
Files may be gzipped, and are recognised by their content. A list of tables is concatenated, with columns
matched by name. A DataFrame's index counts as a column if it has a name or does not hold integers. Give a
column by its name, in any letter case, or by its position (`0`, `-1`, or the same as text); a name wins.

Text files may have any line endings, a byte-order mark, a title above the header, empty rows, Excel's `sep=`
line and spaces around cells. A line that starts with `#` or `%` is a comment, unless it is a full row such as
`#python,#java`. In a whitespace-separated file, put such an id in quotes.

**Options that the readers of tables share:**

- `target`: The column to predict. Without it there are no labels.
- `task`: `"classification"` or `"regression"`. By default, text is classes, and so are whole numbers that
  repeat and have up to 20 values, or that count from 0 or 1 and have up to 200. Other numbers are regression.
  Labels that look alike, such as `yes` and `Yes`, are an error until you pass `"classification"`.
- `unlabelled`: A value of the target that means "no label", such as `-1` or `"unknown"`. By default only a
  missing cell does, and -1 among classes that count from 0 is an error until you pass this or `task`.
- `separator`: One character, `"tab"`, or `"space"` for any run of whitespace. By default it is detected among
  comma, semicolon, tab, pipe and whitespace.
- `decimal`: `"."` or `","`. By default the table's numbers decide. If they do not, `1,234` is an error, and
  so is `1.234` in a file with semicolons.
- `encoding`: The name of a text encoding. By default it is detected among UTF-8, UTF-16, UTF-32 and
  Windows-1252.
- `header`: Whether the first row names the columns. By default this is judged from the names, the values
  below them and the other table's ids.
- `date_order`: Whether `01/02/2024` has the day first (`"dmy"`) or the month (`"mdy"`). By default a number
  over 12 in the column decides, then the encoder, then dots, which put the day first.
- `seed`: Seeds a random split.
- `encoder`: The `encoder` of an earlier result. The new tables then give the same feature columns and
  classes, in any column order or file format, and need no target. A label that is not among the classes
  counts as missing. No random split is made, since its test rows could be old training rows.

**Cells.**

- Among numbers, an empty cell, `NA`, `N/A`, `#N/A`, `<NA>`, `NaN`, `null`, `None`, `\\N`, `?`, `-` and `.`
  are missing. Thousands separators are read, and so is a currency or per cent sign that the whole column has
  (`12%` is 12).
- Among classes, `None` is a class, and so is `NA` beside other two-letter codes. `250` and `250.0` are one
  class, unless the column also has codes such as `V10`.
- A date is a date or timestamp column, or text such as `2024-01-31`, `31.01.2024 14:05`, `1/31/24` or
  `31 Jan 2024`. A time with no zone is UTC, and a two-digit year is 1969 to 2068. Under a name such as `date`
  or `created_at`, `20240131` is a date too, and Unix times are never taken for ids. In a feature, a date
  before the year 100 or after 9998, such as the placeholders `0001-01-01` and `9999-12-31`, is missing.

**Errors and limits.** A mistake in a table raises a `gk.InputError` that names the file, the line and the
fix. Lines and Parquet rows count from 1, and DataFrame rows from 0. A file may unpack to 2 GiB. A table or
its feature matrix may have 20,000 columns and 500 million cells, and a target 10,000 classes. A cell of over
131,072 characters in a text file may be refused.
"""

from ._atoms import read_atoms
from ._catalogue import entries, entry, load, names, recipe_at
from ._links import read_links, read_links_again
from ._molecules import fingerprints, read_molecules
from ._notes import without_notes_on
from ._related import EDGE_OPTIONS, read_labelled_edges, read_tables
from ._sources import DatasetError
from ._tables import DIALECT, EdgeTarget, read_graph, read_graph_again
from ._triples import read_triples

__all__ = [
    "DatasetError",
    "load",
    "names",
    "read_atoms",
    "read_graph",
    "read_labelled_edges",
    "read_molecules",
    "read_tables",
    "read_triples",
]
