from omniflex_edge.cli import main

main()
