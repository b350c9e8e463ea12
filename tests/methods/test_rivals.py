"""Each rival against its description, written out as a plain loop in float64."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from cuplot_plugin import adapt
from cuplot_plugin.base.losses import contrastive
from cuplot_plugin.parts.augment import augment
from tests.support import assert_same, batches, source_batches, tiny_net

STREAM = batches(4).double()


def net():
    return tiny_net().double()


def plain(learning):
    """In training mode, so with batch statistics."""
    model = net().train().requires_grad_(False)
    parts = {"norm": [model[1], model[4]], "body": [model[:-1]], "all": [model]}[learning]
    return model, [p for part in parts for p in part.requires_grad_().parameters()]


def step(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def entropy(logits):
    return torch.distributions.Categorical(logits=logits).entropy()


def symmetric(a, b):
    return (
        F.cross_entropy(a, b.softmax(1), reduction="none")
        + F.cross_entropy(b, a.softmax(1), reduction="none")
    ) / 2


def same_weights(tta, model):
    assert_close(list(tta.model.parameters()), list(model.parameters()))
    assert not torch.equal(model[1].bias, net()[1].bias)


def blend(into, other, share):
    for own, theirs in zip(into.parameters(), other.parameters(), strict=True):
        own.data = (1 - share) * own.data + share * theirs.data


class Bank:
    def __init__(self, size, head=None):
        self.size, self.entries = size, []
        if head is not None:
            self.add(head.weight, head(head.weight))

    def add(self, things, logits):
        rows = zip(
            entropy(logits).tolist(),
            logits.argmax(1).tolist(),
            things.detach().clone(),
            strict=True,
        )
        ranked = sorted([*self.entries, *rows], key=lambda entry: entry[0])
        self.entries = [e for c in range(5) for e in [e for e in ranked if e[1] == c][: self.size]]

    def things(self):
        return torch.stack([entry[2] for entry in self.entries])

    def sums(self, rows):
        return F.one_hot(torch.tensor([entry[1] for entry in self.entries]), 5).double().T @ rows


def test_pl():
    tta, (model, learning) = adapt(net(), "pl"), plain("all")
    optimizer = torch.optim.Adam(learning, 1e-4)
    for images in STREAM:
        logits = model(images)
        confidence, labels = logits.softmax(1).max(1)
        assert 0 < (confidence > 0.9).sum() < 12
        assert_close(tta(images), logits)
        step(optimizer, F.cross_entropy(logits[confidence > 0.9], labels[confidence > 0.9]))
    same_weights(tta, model)


def test_t3a():
    tta, model = adapt(net(), "t3a", bank_size=3), net().requires_grad_(False)
    bank = Bank(3, model[-1])
    for images in STREAM:
        features = model[:-1](images)
        bank.add(features, model(images))
        assert_close(tta(images), features @ F.normalize(bank.sums(F.normalize(bank.things()))).T)


def test_tsd():
    tta, (model, learning) = adapt(net(), "tsd", bank_size=3), plain("body")
    optimizer, bank = torch.optim.Adam(learning, 1e-4), Bank(3, model[-1])
    for images in STREAM:
        features, logits = model[:-1](images), model(images).detach()
        assert_close(tta(images), logits)
        bank.add(features, logits)
        prototypes = F.normalize(bank.sums(F.normalize(bank.things())), p=1)
        q = (F.normalize(features, p=1) @ prototypes.T).softmax(1)
        step(optimizer, (q * (q.log() - logits.softmax(1).log_softmax(1))).sum(1).mean())
    same_weights(tta, model)


def neighbour_vote(features, entries, bank, embed):
    """One head's output and loss."""
    centres = F.normalize(bank.sums(embed(entries)))
    own, theirs = ((10 * F.normalize(embed(z)) @ centres.T).softmax(1) for z in (features, entries))
    nearest = F.cosine_similarity(features[:, None], entries, dim=2).topk(2).indices
    target = F.one_hot(theirs[nearest].argmax(2), 5).double().mean(1)
    return theirs[nearest].mean(1), (torch.xlogy(target, target) - target * own.log()).mean()


def test_tast():
    tta, model = (
        adapt(net(), "tast", bank_size=3, neighbours=2, heads=2),
        net().requires_grad_(False),
    )
    rng, bank = torch.Generator().manual_seed(1), Bank(3, model[-1])
    a, before, after = (
        (torch.randn(shape, generator=rng) * math.sqrt(2 / shape[-1])).double()
        for shape in ((8, 32), (2, 1, 32), (2, 1, 8))
    )
    heads = [p.requires_grad_() for p in (a, before, after, torch.zeros_like(after))]
    optimizer = torch.optim.Adam(heads, 1e-3)
    for images in STREAM:
        features = model[:-1](images)
        bank.add(features, model(images))
        votes, losses = zip(
            *(
                neighbour_vote(
                    features,
                    bank.things(),
                    bank,
                    lambda z, e=e: F.linear(z * before[e], a) * after[e] + heads[3][e],
                )
                for e in range(2)
            ),
            strict=True,
        )
        assert_close(tta(images).exp(), sum(votes) / 2)
        step(optimizer, sum(losses))
    assert_close(tta._updater.adapted, heads)
    assert_same(tta.model.state_dict(), net().state_dict())


def test_tast_bn():
    tta, (model, learning) = adapt(net(), "tast_bn", bank_size=3, neighbours=2), plain("norm")
    optimizer, bank = torch.optim.Adam(learning, 1e-3), Bank(3)
    for images in STREAM:
        bank.add(images, model(images))
        features = model[:-1](torch.cat([images, bank.things()]))
        vote, loss = neighbour_vote(features[:12], features[12:], bank, lambda z: z)
        assert_close(tta(images).exp(), vote)
        step(optimizer, loss)
    same_weights(tta, model)


def test_tast_bn_forwards_at_most_150_images_however_many_classes_there_are():
    model, sizes = tiny_net(2000), []
    model[-1].weight.data -= model[-1].weight.data.mean(1, keepdim=True)  # for varied predictions
    model.register_forward_hook(lambda _, inputs, logits: sizes.append(len(logits)))
    tta = adapt(model, "tast_bn")
    for images in batches(4, 300) ** 8:
        tta(images)
    assert len(tta._bank.entries()[0]) > 150
    assert max(sizes) == 300 + 150


def test_programs_labels_are_the_limit_of_propagation():
    tta, (model, learning) = adapt(net(), "program", bank_size=3), plain("body")
    optimizer, bank = torch.optim.Adam(learning, 1e-4), Bank(3, model[-1])
    for images in STREAM:
        unit, logits = F.normalize(model[:-1](images)).detach(), model(images)
        assert_close(tta(images), logits)
        bank.add(unit, logits)
        prototypes = F.normalize(bank.sums(F.normalize(bank.things())))
        links = (10 * torch.cat([prototypes, unit]) @ prototypes.T).softmax(1)
        labels = start = torch.cat([torch.eye(5), logits.detach().softmax(1)])
        for _ in range(60):
            labels = (links @ torch.diag(1 / links.sum(0)) @ links.T @ labels + start) / 2
        labels = labels[5:]
        hard = F.cross_entropy(logits, labels.argmax(1), reduction="none")
        agreed = labels.argmax(1) == logits.argmax(1)
        step(optimizer, torch.where(agreed, hard, symmetric(logits, labels.log())).mean())
    same_weights(tta, model)


@pytest.mark.parametrize("with_source", [True, False])
def test_eata(with_source):
    source = [(images.double(), labels) for images, labels in source_batches()] * with_source
    tta = adapt(net(), "eata", d_margin=0.7, fisher_alpha=50, source=source or None)
    (model, learning), start, margin = plain("norm"), plain("norm")[1], 0.4 * math.log(5)
    fisher, average = [0] * 4, None
    for images, _ in source:
        logits = model(images)
        gradients = torch.autograd.grad(F.cross_entropy(logits, logits.argmax(1)), learning)
        fisher = [f + g**2 / 3 for f, g in zip(fisher, gradients, strict=True)]
    optimizer, dropped = torch.optim.Adam(learning, 1e-3), 0
    for images in STREAM:
        logits = model(images)
        assert_close(tta(images), logits)
        kept = logits[entropy(logits) < margin]
        if average is not None:
            novel = F.cosine_similarity(kept.softmax(1), average[None]) < 0.7
            kept, dropped = kept[novel], dropped + (~novel).sum()
        if len(kept):
            mean = kept.detach().softmax(1).mean(0)
            average = mean if average is None else 0.9 * average + 0.1 * mean
            held = sum(
                (f * (p - q.detach()) ** 2).sum()
                for f, p, q in zip(fisher, learning, start, strict=True)
            )
            step(
                optimizer,
                ((margin - entropy(kept).detach()).exp() * entropy(kept)).mean() + 50 * held,
            )
    assert dropped
    same_weights(tta, model)


def test_sar_steps_with_plain_momentum_from_the_gradient_uphill():
    tta = adapt(net(), "sar", lr=0.01, optim_method="Adam", reset_constant_em=0)
    (model, learning), margin = plain("norm"), 0.4 * math.log(5)
    optimizer = torch.optim.SGD(learning, 0.01, momentum=0.9)
    for images in STREAM:
        logits = model(images)
        assert_close(tta(images), logits)
        reliable = entropy(logits) < margin
        gradients = torch.autograd.grad(entropy(logits)[reliable].mean(), learning)
        climbs = [0.05 * g / torch.cat(gradients).norm() for g in gradients]
        torch._foreach_add_([p.data for p in learning], climbs)
        again = entropy(model(images))[reliable]
        optimizer.zero_grad()
        again[again < margin].mean().backward()
        torch._foreach_sub_([p.data for p in learning], climbs)
        optimizer.step()
    same_weights(tta, model)


def test_sar_starts_afresh_when_its_loss_is_low():
    tta = adapt(net(), "sar", lr=0.01, reset_constant_em=9)
    tta(STREAM[0])
    assert_same(tta.model.state_dict(), net().state_dict())
    assert not tta._updater.optimizer.state


def test_roid():
    tta, (model, learning) = adapt(net(), "roid"), plain("norm")
    optimizer, rng = torch.optim.Adam(learning, 1e-3), torch.Generator().manual_seed(1)
    average = torch.full((5,), 0.2).double()
    for images in [*STREAM, STREAM[0, :4]]:
        logits = model(images)
        p = logits.detach().softmax(1)
        smoothing = max(1 / len(p), 1 / 5) / p.mean(0).max()
        assert_close(tta(images), logits * (p.mean(0) + smoothing) / (1 + 5 * smoothing))
        v, h = 1 - F.cosine_similarity(p, average[None]), -entropy(logits.detach())
        v, h = ((x - x.min()) / (x.max() - x.min()) for x in (v, h))
        kept, average = v >= v.mean(), 0.9 * average + 0.1 * p.mean(0)
        capped = logits[kept].softmax(1).clamp(max=0.99)
        ratio = -(capped * torch.log(capped / (1 - capped) + 1e-5)).sum(1)
        consistency = symmetric(model(augment(images[kept], rng, mild=True)), logits[kept])
        step(optimizer, ((3 * v * h).exp()[kept] * (ratio + consistency)).sum() / 12)
        blend(model, net(), 0.01)
    same_weights(tta, model)


@pytest.mark.parametrize(("ap", "loss"), [(0, ""), (1, "symmetric")])
def test_cotta(ap, loss):
    tta = adapt(
        net(), "cotta", ap=ap, loss=loss, n_augmentations=3, rst=0.1, m_teacher_momentum=0.9
    )
    (model, learning), teacher = plain("all"), net().train().requires_grad_(False)
    tta._teacher[-1].bias.data[0] = teacher[-1].bias.data[0] = 1  # or the first gradient is zero
    optimizer, rng = torch.optim.Adam(learning, 1e-3), torch.Generator().manual_seed(1)
    for images in STREAM:
        taught = sum(teacher(augment(images, rng)) for _ in range(3)) / 3 if ap else teacher(images)
        assert_close(tta(images), taught)
        logits = model(images)
        step(
            optimizer,
            symmetric(logits, taught).mean()
            if loss
            else F.cross_entropy(logits, taught.softmax(1)),
        )
        blend(teacher, model, 0.1)
        for own, source in zip(learning, net().parameters(), strict=True):
            own.data = torch.where(
                torch.rand(own.shape, generator=rng) < 0.1, source.data, own.data
            )
    same_weights(tta, model)


def contrast_by_hand(views, temperature):
    unit, terms = F.normalize(views, dim=2), []
    places = [(v, i) for v in range(len(views)) for i in range(views.shape[1])]
    for anchor in places:
        others = {p: (unit[anchor] @ unit[p] / temperature).exp() for p in places if p != anchor}
        total = sum(others.values())
        terms += [-(value / total).log() for p, value in others.items() if p[1] == anchor[1]]
    return sum(terms) / len(terms)


@pytest.mark.parametrize("kinds", [2, 3])
def test_the_contrastive_loss(kinds):
    views = torch.randn(kinds, 4, 6).double()
    assert_close(contrastive(views, 0.5).mean(), contrast_by_hand(views, 0.5))


def test_rmt():
    source = [(images.double(), labels) for images, labels in source_batches()]
    options = {"num_samples_warm_up": 24, "m_teacher_momentum": 0.9, "projection_dim": 7}
    tta = adapt(net(), "rmt", source=source, **options)
    (model, learning), teacher = plain("all"), net().train().requires_grad_(False)
    features = torch.cat([model[:-1](images).detach() for images, _ in source])
    labels = torch.cat([labels for _, labels in source])
    prototypes = torch.stack([features[labels == label].mean(0) for label in range(5)])
    w1, b1, w2, b2 = projector = copy.deepcopy(list(tta._contrast.parameters()))
    optimizer, rng = torch.optim.Adam(learning + projector), torch.Generator()
    rng.set_state(tta.generator.get_state())
    for (images, _), rate in zip(source, (5e-4, 1e-3), strict=False):
        optimizer.param_groups[0]["lr"] = rate
        step(optimizer, symmetric(model(images), teacher(images)).mean())
        blend(teacher, model, 0.1)
    for number, images in enumerate(STREAM, start=2):
        z, view = model[:-1](images), model[:-1](augment(images, rng))
        taught = teacher(images)
        assert_close(tta(images), model[-1](z) + taught)
        nearest = F.cosine_similarity(z[:, None], prototypes, dim=2).argmax(1)
        projected = F.linear(
            F.linear(torch.stack([prototypes[nearest], z, view]), w1, b1).relu(), w2, b2
        )
        loss = (symmetric(model[-1](z), taught) + symmetric(model[-1](view), taught)).mean() / 2
        replay = F.cross_entropy(model(source[number % 3][0]), source[number % 3][1])
        step(optimizer, loss + contrastive(projected, 0.1).mean() + replay)
        blend(teacher, model, 0.1)
    same_weights(tta, model)


@pytest.mark.parametrize("name", ["rmt", "eata"])
def test_source_data_may_be_a_data_loader_and_a_wrong_one_is_named(name):
    images, labels = source_batches(1)[0]
    options = {"num_samples_warm_up": 30} if name == "rmt" else {}
    loader = DataLoader(TensorDataset(images, labels), 6)
    by_loader, by_list = (adapt(tiny_net(), name, source=s, **options) for s in (loader, [*loader]))
    assert_same(by_loader(batches(1)[0]), by_list(batches(1)[0]))
    for source, message in [
        (iter(loader), "more than once"),
        ([], "at least one batch"),
        ([images], "a pair of tensors"),
        ([(images * math.nan, labels)], "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            adapt(tiny_net(), name, source=source, **options)
