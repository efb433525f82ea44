"""Every figure and table of a short paper on GWTC-3: python short_paper.py [CONFIG] [POPSUMMARY]"""

import sys
from pathlib import Path

import fasttri

GWTC3 = Path(__file__).with_name("gwtc3.toml")


def main(config=GWTC3, overlay_path=None, output_directory="out"):
    result = fasttri.run(config, output_directory)
    print(result)
    fasttri.report(result, overlay=overlay_path)  # numbers.tex has the macros and tables
    for name in ("mass_1", "mass_2", "mass_ratio", "chi_eff", "redshift"):
        result.plot(name, overlay=overlay_path).savefig(f"{output_directory}/{name}.pdf")
    result.plot("mass_ratio", given="mass_1").savefig(f"{output_directory}/mass_ratio_by_mass.pdf")
    print(fasttri.rehearse(result))  # null simulations: the correlation's significance
    fasttri.export(result, f"{output_directory}/population.h5")  # the data release


if __name__ == "__main__":
    main(*sys.argv[1:])
