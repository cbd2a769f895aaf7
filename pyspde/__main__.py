from pyspde.cli import main

main()
