import h5py
import numpy as np
import pandas as pd
import xlwt

import paclti

VALUES = np.random.default_rng(0).normal(size=(30, 2)).round(3)


def rows_in(path, **columns):
    return paclti.read_data(path, **{"inputs": "u", "outputs": "y"} | columns).segments[0][:]


def test_an_old_excel_workbook(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("run")
    for (row, column), cell in np.ndenumerate(np.vstack([np.array(["u", "y"], object), VALUES])):
        sheet.write(row, column, cell)
    book.save(tmp_path / "run.xls")
    np.testing.assert_array_equal(rows_in(tmp_path / "run.xls"), VALUES)


def test_an_open_document_sheet(tmp_path):
    pd.DataFrame(VALUES, columns=["u", "y"]).to_excel(tmp_path / "run.ods", engine="odf", index=False)
    np.testing.assert_array_equal(rows_in(tmp_path / "run.ods"), VALUES)


def save_matlab_73(path, variables):
    """HDF5 behind MATLAB's header, with every array transposed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            file[name] = np.transpose(values)
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def test_matlab_73_with_a_struct(tmp_path):
    save_matlab_73(tmp_path / "run.mat", {"u": VALUES[:, :1], "log/y": VALUES[:, 1:]})
    np.testing.assert_array_equal(rows_in(tmp_path / "run.mat", outputs="log.y"), VALUES)


def test_matlab_73_numbers_its_variables_as_they_were_saved(tmp_path):
    save_matlab_73(tmp_path / "run.mat", {"valve": VALUES[:, :1], "level": VALUES[:, 1:]})
    np.testing.assert_array_equal(rows_in(tmp_path / "run.mat", inputs=1, outputs=2), VALUES)
