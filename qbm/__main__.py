from qbm.cli.main import main

main()
