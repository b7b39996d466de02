from corgail_lightning.cli import main

main()
