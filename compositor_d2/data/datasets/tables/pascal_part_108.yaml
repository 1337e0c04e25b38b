# The 108 classes of GMNet (Michieli et al., ECCV 2020), merged as in LcRss/Matlab-Pascal-Part.
# That converter paints in file order, which all but erases the plates; so does this table.
parts:
  aeroplane: {body, stern, wing: lwing rwing, engine, wheel}
  bicycle: {wheel: fwheel bwheel, saddle, handlebar, chainwheel}
  bird: {head, beak, torso, neck, wing: lwing rwing, leg: lleg rleg, foot: lfoot rfoot, tail}
  boat: {whole: REST}
  bottle: {cap, body}
  bus: {side: frontside leftside rightside backside, roof: roofside, mirror: leftmirror rightmirror,
    plate: fliplate bliplate, door, wheel, headlight, window}
  car: {side: frontside leftside rightside backside, roof: roofside, plate: fliplate bliplate, door,
    wheel, headlight, window}
  cat: {head, eye: leye reye, ear: lear rear, nose, torso, neck, leg: lfleg rfleg lbleg rbleg,
    paw: lfpa rfpa lbpa rbpa, tail}
  chair: {whole: REST}
  cow: {head, ear: lear rear, muzzle, horn: lhorn rhorn, torso, neck,
    leg: lfuleg lflleg rfuleg rflleg lbuleg lblleg rbuleg rblleg, tail}
  diningtable: {whole: REST}
  dog: {head, eye: leye reye, ear: lear rear, nose, torso, neck, leg: lfleg rfleg lbleg rbleg,
    paw: lfpa rfpa lbpa rbpa, tail, muzzle}
  horse: {head, ear: lear rear, muzzle, torso, neck,
    leg: lfuleg lflleg rfuleg rflleg lbuleg lblleg rbuleg rblleg, tail, hoof: lfho rfho lbho rbho}
  motorbike: {wheel: fwheel bwheel, handlebar, saddle, headlight}
  person: {head, eye: leye reye, ear: lear rear, nose, mouth, hair, torso, neck,
    arm: llarm luarm rlarm ruarm, hand: lhand rhand, leg: llleg luleg rlleg ruleg,
    foot: lfoot rfoot}
  pottedplant: {pot, plant}
  sheep: {head, ear: lear rear, muzzle, horn: lhorn rhorn, torso, neck,
    leg: lfuleg lflleg rfuleg rflleg lbuleg lblleg rbuleg rblleg, tail}
  sofa: {whole: REST}
  train: {head, head side: hfrontside hleftside hrightside hbackside, head roof: hroofside,
    headlight, coach, coach side: cfrontside cleftside crightside cbackside, coach roof: croofside}
  tvmonitor: {screen}
ignored:
  aeroplane: tail
  bicycle: headlight
  bird: leye reye
  car: leftmirror rightmirror
  cow: leye reye
  horse: leye reye
  person: lebrow rebrow
  sheep: leye reye
