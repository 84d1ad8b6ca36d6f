"""Does depth lower the error, given skips? Plain and residual networks of 20 and 56 layers."""

from lab import Lab, Results, panels

lab = Lab(__doc__, data="cifar10")
error, loss = Results("Layers", "Test error (%)"), Results("Layers", "Last training loss")
for seed in lab.seeds:
    for kind in "resnet", "plain":
        for layers in "20", "56":
            classifier = lab.fit(kind + layers, seed, 4, batch_size=64)
            error.add(kind, layers, 100 - lab.accuracy(classifier))
            loss.add(kind, layers, classifier.history[-1].train_loss)

figure, (left, right) = panels(2, width=4)
error.show(left)
loss.show(right)
lab.save(figure)
