"""Can a ResNet do without a layer? One block at a time is taken out of a trained network."""

from lab import Lab, Results, panels

from tatamu import nn

lab, results = Lab(__doc__, data="cifar10"), Results("Block taken out")
for seed in lab.seeds:
    for name in "resnet20", "plain20":
        classifier = lab.fit(name, seed, 4, batch_size=64)
        results.add(name, "none", lab.accuracy(classifier))
        for number in 1, 2, 3:
            stage = getattr(classifier.network, f"layer{number}")
            for place in 1, 2:  # a stage's first block changes the maps' shape, so it must stay
                block, stage[place] = stage[place], nn.Identity()
                results.add(name, f"{number}.{place}", lab.accuracy(classifier))
                stage[place] = block

figure, axes = panels(width=7.5)
results.show(axes)
lab.save(figure)
