from tatamu.cli import main

main()
