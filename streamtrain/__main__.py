from streamtrain.cli.main import main

main()
